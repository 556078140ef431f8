"""What scans looked like when a model was evaluated or calibrated, for drift to compare later ones with."""

import shutil
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from lungfusion.errors import InputError
from lungfusion.files import atomic, read_json, read_versioned, write_json
from lungfusion.findings.record import Record
from lungfusion.locations import work_folder
from lungfusion.monitoring.fields import FIELDS
from lungfusion.monitoring.studies import series_per_study

REFERENCE_FORMAT = 1
REFERENCE_FILE = "reference.json"
KEPT_FOLDER = "references"


class Reference(BaseModel, frozen=True):
    format_version: int = REFERENCE_FORMAT
    model: str
    threshold: float | None
    date: str | None
    scans: int
    series_per_study: float = Field(1, ge=1, allow_inf_nan=False)
    values: dict[str, list[str] | list[FiniteFloat]]
    """Each field is sorted on its own, so that no value can be tied to a scan, or to the scan's other values."""

    @classmethod
    def of(cls, records: Sequence[Record], like: Record, series_per_study: float = 1, date: str | None = None) -> Self:
        """Of scans that were read. The answers are those that were given with the model and threshold of `like`."""
        return cls(
            model=like.model,
            threshold=like.threshold,
            date=date,
            scans=len(records),
            series_per_study=series_per_study,
            values={name: sorted(known_values(records, name, like).values()) for name in FIELDS},
        )

    @model_validator(mode="after")
    def _has_each_field(self) -> Self:
        for name, field in FIELDS.items():
            if name not in self.values or any(isinstance(v, str) != (field.kind == "name") for v in self.values[name]):
                raise ValueError(name)
        return self


def known_values(records: Sequence[Record], name: str, like: Record | Reference) -> dict[int, Any]:
    """By place, those values of a field that are known and were made with the settings of `like`."""
    field = FIELDS[name]
    return {
        place: field.comparable(value)
        for place, record in enumerate(records)
        if (value := getattr(record, name)) not in (None, "")
        and all(getattr(record, setting) == getattr(like, setting) for setting in field.settings)
    }


def leave_reference(records: Sequence[Record], patients: Iterable[Hashable], folder: Path | None) -> None:
    """Make one model's records its default reference where the command was run, and write it in `folder` too."""
    reference = Reference.of(records, records[0], series_per_study(patients), datetime.now(UTC).date().isoformat())
    if folder:
        write_json(folder / REFERENCE_FILE, reference.model_dump())
    with suppress(OSError):  # the working folder may be read-only
        write_json(kept_reference(work_folder(), reference.model), reference.model_dump())


def read_reference(path: Path) -> Reference:
    remedy = "run `lungfusion evaluate` again"
    try:
        return Reference(**read_versioned(path, REFERENCE_FORMAT, remedy))
    except ValidationError as error:
        raise InputError(f"{path}: has a missing or damaged entry; {remedy}") from error


def keep_reference(package: Path, folder: Path) -> None:
    """Copy a package's reference, if it has one, to where `drift` looks for it by the model's version."""
    if (path := package / REFERENCE_FILE).is_file():
        with atomic(kept_reference(folder, read_json(path)["model"])) as partial:
            shutil.copyfile(path, partial)


def kept_reference(folder: Path, model: str) -> Path:
    return folder / KEPT_FOLDER / f"{Path(model).name}.json"
