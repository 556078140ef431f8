"""Scans that come as a file's bytes, to the server or to the pyfunc model, which has none of the server's libraries."""

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lungfusion.detection.detector import Detector
from lungfusion.detection.outcome import Outcome, read_upload
from lungfusion.errors import InputError
from lungfusion.scans.archives import ARCHIVE_SUFFIXES
from lungfusion.scans.volume_files import SUFFIXES
from lungfusion.tables import XYZ, parse_table

MAX_SCANS_PER_REQUEST = 16
Read = Callable[[Path, str, pd.DataFrame | None], Iterable[Outcome]]


@dataclass
class Answers:
    """What is kept of a request's outcomes, each of which holds a whole scan."""

    records: list[dict[str, Any]] = field(default_factory=list)
    findings: list[pd.DataFrame] = field(default_factory=list)
    reports: dict[str, dict[str, bytes]] = field(default_factory=dict)

    def add(self, outcomes: Iterable[Outcome], *, all_or_none: bool) -> None:
        """One file's outcomes. It is refused if no scan in it was read, or with `all_or_none` if any failed."""
        reasons, any_read = [], False
        for outcome in outcomes:
            record = outcome.record
            if record.status == "failed" and all_or_none:
                raise InputError(f"scan: {record.reason}")
            self.records.append(asdict(record))
            if outcome.reading:
                self.findings.append(outcome.findings)
                self.reports[record.seriesuid] = outcome.reports
                any_read = True
            else:
                reasons.append((record.status, record.reason))
        if not any_read:
            raise InputError(f"scan: {min(reasons)[1]}")  # a failure before a skip


def read_scans(
    detector: Detector, path: Path, name: str, supplied: pd.DataFrame | None, reports: Collection[str] = ()
) -> Iterator[Outcome]:
    return read_upload(detector, path, name=name, supplied=supplied, reports=reports, max_scans=MAX_SCANS_PER_REQUEST)


def split_filename(filename: str) -> tuple[str, str]:
    """The scan's name and its format's suffix. A filename never names a file here."""
    name = re.split(r"[/\\]", filename)[-1]
    for suffix in (*SUFFIXES, *ARCHIVE_SUFFIXES, ".dcm"):
        if name.lower().endswith(suffix):
            return name[: -len(suffix)], suffix
    raise InputError("`filename` must end in .nii.gz, .nii, .mha, .nrrd, .zip, .tar, .tar.gz or .dcm")


def answer_rows(rows: pd.DataFrame, read: Read, folder: Path, model_version: str) -> tuple[pd.DataFrame, Answers]:
    """The predictions for rows of `scan`, `filename` and `candidates`. Each file is written to `folder` in turn."""
    if not 0 < len(rows) <= MAX_SCANS_PER_REQUEST:
        raise InputError(f"a request takes 1 to {MAX_SCANS_PER_REQUEST} scans; send that many")
    answers = Answers()
    for row in rows.to_dict("records"):
        (name, suffix), supplied = split_filename(str(row["filename"])), parse_candidates(row.get("candidates"))
        path = folder / f"scan{suffix}"
        path.write_bytes(_content(row["scan"]))
        answers.add(read(path, name, supplied), all_or_none=True)
        path.unlink()
    return pd.concat(answers.findings, ignore_index=True).assign(model_version=model_version), answers


def _content(scan: Any) -> bytes | bytearray:
    try:
        return scan if isinstance(scan, bytes | bytearray) else base64.b64decode(scan)
    except TypeError, ValueError:
        raise InputError("`scan` must be a file's bytes, or those in base64") from None


def parse_candidates(value: Any) -> pd.DataFrame | None:
    """From CSV text, or a list of records or of [x, y, z]."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    try:
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = json.loads(value)
        if not isinstance(value, str):
            rows = list(value)
            value = pd.DataFrame(rows, columns=None if isinstance(rows[0], dict) else XYZ).to_csv(index=False)
    except (TypeError, ValueError, IndexError, AttributeError, RecursionError) as error:
        raise InputError("candidates: must be CSV text, or a list of records or of [x, y, z]") from error
    return parse_table(value, "candidates", XYZ, optional=["seriesuid"])
