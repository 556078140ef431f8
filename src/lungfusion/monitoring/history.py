"""The latest records of a server's audit log, or of `predict`'s output."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

from lungfusion.errors import InputError
from lungfusion.findings.record import Record, read_records
from lungfusion.monitoring.studies import guess_studies, series_per_study

AUDIT_FORMAT = 1
SUPPLIED = "Only the supplied candidates"


@dataclass(frozen=True)
class History:
    read: list[Record]
    """The oldest first."""
    unread: Counter[str]
    """How many among them were skipped or failed."""
    period: tuple[str, str] | None
    """The days of the first and the last, which only an audit log has."""
    series_per_study: float


class _Line(BaseModel):
    """What an audit line holds beside its record."""

    format_version: int
    time: AwareDatetime
    series: str | None = None
    study: str | None = None


def is_batch(folder: Path) -> bool:
    return (folder / "scans.csv").is_file()


def read_history(folder: Path, last: int | None = None) -> History:
    """Back to the `last`-th latest scan that was read. A batch's latest is its last row."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder; give a server's state, or the output of `lungfusion predict`")
    latest: Iterable[tuple[Record, _Line | None]] = (
        [(record, None) for record in read_records(folder / "scans.csv")[::-1]]
        if is_batch(folder)
        else _audited(folder)
    )
    read, lines, unread = [], [], Counter[str]()
    for record, line in latest:
        if record.status != "read":
            unread[record.status] += 1
            continue
        # Supplied candidates say nothing of what the model would have found.
        read.append(replace(record, findings=None, top_probability=None) if SUPPLIED in record.cautions else record)
        lines += [line] if line else []
        if len(read) == last:
            break
    if not read:
        raise InputError(
            f"{folder}: has no record of a scan that was read; give a server's state, or the output of "
            "`lungfusion predict`, once it has some"
        )
    if not lines:
        return History(read[::-1], unread, None, series_per_study(guess_studies(read)))
    period = (lines[-1].time.date().isoformat(), lines[0].time.date().isoformat())
    studies = [line.study or place for place, line in enumerate(lines)]
    return History(read[::-1], unread, period, series_per_study(studies))


def _audited(folder: Path) -> Iterator[tuple[Record, _Line]]:
    """The latest first. Each subfolder may be the state of one copy of a server."""
    paths = sorted([*folder.glob("*.jsonl"), *folder.glob("*/audit-*.jsonl")], key=lambda path: path.name, reverse=True)
    series: set[str] = set()
    for _, of_one_day in groupby(paths, lambda path: path.name):
        lines = [each for path in of_one_day for each in _read_lines(path)]
        for line, record in sorted(lines, key=lambda each: each[0].time)[::-1]:
            # A DICOM series is read again when more of it comes. Other uploads may only share a name.
            if line.study and line.series:
                if line.series in series:
                    continue
                series.add(line.series)
            yield record, line


def _read_lines(path: Path) -> Iterator[tuple[_Line, Record]]:
    as_record, content = TypeAdapter(Record), TypeAdapter(dict[str, object])
    # What follows the last line break is being written.
    for number, text in enumerate(path.read_bytes().split(b"\n")[:-1], start=1):
        try:
            entries = content.validate_json(text)
            if entries.get("format_version", AUDIT_FORMAT) != AUDIT_FORMAT:
                raise InputError(f"{path}: line {number} has a later format version; upgrade lungfusion")
            known = {key: value for key, value in entries.items() if value is not None}
            yield _Line.model_validate(known), as_record.validate_python(known | {"seriesuid": "", "source": ""})
        except ValidationError as error:
            raise InputError(f"{path}: line {number} is not a line of the audit log; remove it") from error
