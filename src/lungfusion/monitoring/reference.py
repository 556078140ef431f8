"""What scans looked like when a model was evaluated or calibrated, for drift to compare later ones with."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lungfusion.files import atomic, read_json, write_json
from lungfusion.locations import work_folder

REFERENCE_FORMAT = 1
REFERENCE_FILE = "reference.json"
KEPT_FOLDER = "references"
FIELDS = ("maker", "kernel", "thickness_mm", "noise_hu", "lung_volume_ml", "top_probability", "findings")


def write_reference(records: Iterable[Any], folder: Path) -> None:
    """Write one model's reference in `folder`, and make it that model's default where the command was run.

    Each field is sorted on its own, so that no value can be tied to a scan, or to the scan's other values.
    """
    read = [asdict(record) for record in records if record.status == "read"]
    content = {
        "format_version": REFERENCE_FORMAT,
        "model": read[0]["model"],
        "date": datetime.now(UTC).date().isoformat(),
        "scans": len(read),
        "values": {field: sorted(row[field] for row in read if row[field] is not None) for field in FIELDS},
    }
    write_json(folder / REFERENCE_FILE, content)
    with suppress(OSError):  # the working folder may be read-only
        keep_reference(folder, work_folder())


def keep_reference(package: Path, folder: Path) -> None:
    """Copy a package's reference, if it has one, to where `drift` looks for it by the model's version."""
    if (path := package / REFERENCE_FILE).is_file():
        with atomic(kept_reference(folder, read_json(path)["model"])) as partial:
            shutil.copyfile(path, partial)


def kept_reference(folder: Path, model: str) -> Path:
    return folder / KEPT_FOLDER / f"{Path(model).name}.json"
