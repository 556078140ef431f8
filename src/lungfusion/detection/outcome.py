"""From an entry to what became of each scan in it. Batches, bundles and the server all go this way."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

import pandas as pd

from lungfusion.files import as_text
from lungfusion.findings.reading import FINDING_TYPES, SCORE_COLUMNS, Reading
from lungfusion.findings.record import Record
from lungfusion.reports.files import render_reports
from lungfusion.scans.contents import list_contents, unpacked
from lungfusion.scans.entry import Entry
from lungfusion.scans.naming import is_scan
from lungfusion.scans.reader import Loaded, failure, load_scans
from lungfusion.scans.scan import Scan


class Search(Protocol):
    """A `Detector`, or the search for masses on its own."""

    @property
    def version(self) -> str: ...

    def detect(self, scan: Scan, name: object, supplied: pd.DataFrame | None, supplied_name: object) -> Reading: ...


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    record: Record
    scores: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SCORE_COLUMNS))
    findings: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=list(FINDING_TYPES)))
    reports: dict[str, bytes] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    reading: Reading | None = None
    """It holds the whole scan."""

    @property
    def cause(self) -> str:
        return self.entry.cause

    @classmethod
    def of(cls, entry: Entry, model: str) -> Self:
        """For an entry that was skipped or has failed."""
        name, source, reason = map(as_text, (entry.seriesuid, entry.source, entry.reason))
        return cls(entry, Record(seriesuid=name, source=source, status=entry.status, reason=reason, model=model))

    @classmethod
    def failure(cls, model: str, reason: str, cause: str) -> Self:
        """For an upload as a whole."""
        return cls.of(Entry(seriesuid="", source=Path(), location=Path(), kind="other").failed(cause, reason), model)


def outcome_of(
    loaded: Loaded, search: Search, supplied: pd.DataFrame | None, supplied_name: object, reports: Collection[str]
) -> Outcome:
    """`reports` names the files to render. A scan whose headers allow only some is read, and has a reason."""
    entry, started = loaded.entry, time.monotonic()
    if loaded.scan is None:
        return Outcome.of(entry, search.version)
    if supplied is not None and "seriesuid" not in supplied:
        supplied = supplied.assign(seriesuid=entry.seriesuid)
    try:
        reading = search.detect(loaded.scan, entry.source, supplied, supplied_name)
        record, detected = reading.record(as_text(entry.source)), time.monotonic()
        files, faults = render_reports(reading, reports)
    except Exception as error:  # no scan may cost the others
        return Outcome.of(failure(entry, error), search.version)
    seconds = {"read": loaded.seconds, "detect": detected - started, "report": time.monotonic() - detected}
    record = replace(record, reason="; ".join(faults))
    return Outcome(entry, record, reading.scores, reading.findings, files, seconds, reading)


def read_upload(
    search: Search,
    path: Path,
    *,
    name: str | None = None,
    supplied: pd.DataFrame | None = None,
    reports: Collection[str] = (),
    max_scans: int | None = None,
) -> Iterator[Outcome]:
    """Each scan in one archive, file or folder of DICOM. A volume file is called `name`. No record has a source."""
    wanted = set(supplied.seriesuid) if supplied is not None and "seriesuid" in supplied else None
    for outer in list_contents([path]):
        with unpacked(replace(outer, seriesuid=name) if name and outer.kind != "dicom" else outer) as entries:
            if max_scans and sum(map(is_scan, entries)) > max_scans:
                yield Outcome.failure(search.version, f"holds over {max_scans} series; send fewer", "too_many")
                return
            for loaded in (loaded for entry in entries for loaded in load_scans(entry, wanted=wanted)):
                outcome = outcome_of(loaded, search, supplied, "candidates", reports)
                shown = outcome.record.seriesuid if outcome.reading else _series_uid(outcome.entry)
                yield replace(outcome, record=replace(outcome.record, seriesuid=shown, source=""))


def _series_uid(entry: Entry) -> str:
    """For a refusal, which must not repeat the name of a file or a folder: it may be a patient's."""
    return entry.images[0].traits.series if entry.images else ""
