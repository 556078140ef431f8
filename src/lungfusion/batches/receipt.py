"""What a folder of results remembers of one input: what it was, how it was read, and what came of it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lungfusion.findings.record import Record


@dataclass(frozen=True, kw_only=True)
class Origin:
    path: str
    """Absolute. It is empty for results that were in the folder without a receipt."""
    own_name: str
    series: str = ""
    """The DICOM series, if its slices agree on one."""

    def is_replaced_by(self, later: Self) -> bool:
        """Whether `later` is the same input, however it has changed. A folder may come to hold another series."""
        if self.series and later.series:
            here, there = Path(self.path), Path(later.path)
            return self.series == later.series and (here.is_relative_to(there) or there.is_relative_to(here))
        return self.path == later.path


@dataclass(frozen=True, kw_only=True)
class Receipt:
    key: str
    origin: Origin
    source: str = ""
    """As the user last named it."""
    stamp: str = ""
    digest: str = ""
    settings: str = ""
    """A hash of all else that decided the result. It is empty if another try may end otherwise."""
    records: list[Record]
    """An archive has one for each scan in it."""
    names: list[str] = field(default_factory=list)
    """Of its scans, also those that could not be read."""
    reports: dict[str, list[str]] = field(default_factory=dict)
    """The files in the folder of each scan that was read."""
    errors: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        origin, records = Origin(**content.pop("origin")), [Record(**row) for row in content.pop("records")]
        return cls(origin=origin, records=records, **content)

    def found_at(self, source: str, origin: Origin, stamp: str) -> Self:
        """For the same input, under another path or from another working folder."""
        records = [replace(each, source=source + each.source.removeprefix(self.source)) for each in self.records]
        errors = [source + error.removeprefix(self.source) for error in self.errors]
        return replace(self, source=source, origin=origin, stamp=stamp, records=records, errors=errors)
