"""Where the two networks of a package came from."""

from pathlib import Path
from typing import Any

from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.saved_outliner import outliner_package
from lungfusion.files import read_json


def read_lineages(package: Path) -> dict[str, dict[str, Any]]:
    folders = {"classifier": package, "outliner": outliner_package(package, read_manifest(package))}
    return {part: read_json(folder / "models" / "lineage.json") for part, folder in folders.items()}
