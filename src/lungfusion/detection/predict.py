"""Predict for many scans, and write what was found."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion.candidates.files import no_match, read_candidates
from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.errors import InputError
from lungfusion.files import atomic
from lungfusion.locations import DEFAULT_MODEL
from lungfusion.reports.files import REPORT_FILES, render_reports
from lungfusion.reports.tables import folder_name, joined, write_tables
from lungfusion.scans.each import map_scans
from lungfusion.scans.scan import Scan

PathLike = str | os.PathLike[str]
_loaded: dict[tuple[Path, int], Detector] = {}


@dataclass(frozen=True)
class Predictions:
    scores: pd.DataFrame
    findings: pd.DataFrame
    errors: list[str]
    """One line for each scan that could not be used."""
    unscored: list[str]
    """The series for which the candidates file has no row. They get no report, which would look like a clean one."""


@dataclass(frozen=True)
class _Result:
    scores: pd.DataFrame
    findings: pd.DataFrame
    reports: dict[str, bytes]
    errors: list[str]


def predict(
    scans: PathLike | Sequence[PathLike],
    *,
    output: PathLike | None = None,
    model: str | Path = DEFAULT_MODEL,
    candidates: PathLike | None = None,
    workers: int | None = 1,
    ray_address: str | None = None,
    raise_errors: bool = True,
) -> Predictions:
    """Find nodules and masses in each scan. With `output`, also write the tables and each scan's reports there.

    A bad scan does not stop the rest. Once they are done and written it raises `InputError`, or
    without `raise_errors` it is listed in `errors`. With `workers` above 1, or None for as many as suit
    the cores, a script needs the usual `if __name__ == "__main__"` guard.
    """
    paths = [Path(scans)] if isinstance(scans, str | os.PathLike) else [Path(scan) for scan in scans]
    supplied = read_candidates(Path(candidates)) if candidates else None
    if output and Path(output).is_file():
        raise InputError(f"{output}: is a file; name a folder for the output")
    results, errors, unscored = [], [], []
    with open_package(model) as package:
        _detector_at(package.resolve(), model)
        work = partial(_predict_one, package.resolve(), supplied, candidates, output is not None)
        for outcome in map_scans(work, paths, "predict", workers=workers, ray_address=ray_address):
            if isinstance(outcome, InputError):
                errors.append(str(outcome))
                continue
            seriesuid, result = outcome
            if result is None:
                unscored.append(seriesuid)
                continue
            results.append(result)
            errors += result.errors
            if output:
                _write_reports(Path(output, folder_name(seriesuid)), result.reports)
    if unscored and not results and not errors:
        errors.append(no_match(candidates))
    tables = joined([(result.scores, result.findings) for result in results], in_file_order=bool(candidates))
    predictions = Predictions(*tables, errors, unscored)
    if output and results:
        write_tables(Path(output), predictions.scores, predictions.findings)
    if errors and raise_errors:
        raise InputError("\n".join(errors))
    return predictions


def _detector_at(package: Path, name: object = None) -> Detector:
    """Each process compiles a package once, and again if it is rewritten."""
    manifest = package / "models" / "manifest.json"
    key = (package, manifest.stat().st_mtime_ns if manifest.is_file() else 0)
    if (detector := _loaded.get(key)) is None:
        detector = Detector.load(package, name=name)
        _loaded.clear()
        _loaded[key] = detector
    return detector


def _predict_one(
    package: Path, supplied: pd.DataFrame | None, supplied_name: object, with_reports: bool, scan: Scan, path: Path
) -> _Result | None:
    if supplied is not None and not (supplied.seriesuid == scan.seriesuid).any():
        return None
    reading = _detector_at(package).detect(scan, path, supplied, supplied_name)
    reports, faults = render_reports(reading) if with_reports else ({}, [])
    return _Result(reading.scores, reading.findings, reports, [f"{path}: {fault}" for fault in faults])


def _write_reports(folder: Path, reports: dict[str, bytes]) -> None:
    for stale in set(REPORT_FILES) - set(reports):
        (folder / stale).unlink(missing_ok=True)
    while reports:
        name, content = reports.popitem()
        with atomic(folder / name) as partial_file:
            partial_file.write_bytes(content)
