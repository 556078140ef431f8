"""What a folder of results remembers of one input: what it was, how it was read, and what came of it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from lungfusion.findings.record import Record


@dataclass(frozen=True, kw_only=True)
class Origin:
    path: str
    """Absolute. It is empty for results that were in the folder without a receipt, or have outlasted theirs."""
    own_name: str
    subject: str = ""
    """A hash of the patient and the study, which tells apart series that share a UID and a folder."""
    series: str | None = None
    """For DICOM. It is empty if the slices do not agree on a UID."""
    first_file: str = ""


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
    """An archive has one for each scan in it. Without any, the receipt only holds `names` for a result to come."""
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
