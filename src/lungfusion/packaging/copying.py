"""Start a new package from another."""

import re
import shutil
from pathlib import Path

from lungfusion.detection.manifest import PACKAGE_FORMAT, read_manifest
from lungfusion.monitoring.reference import REFERENCE_FILE
from lungfusion.packaging.format_2 import upgrade_package

# What an export added, and what holds only for the version that it was made with.
LEFT_OUT = shutil.ignore_patterns("lungfusion", "model.ts", "train.json", "inference.json", REFERENCE_FILE)


def copy_package(package: Path, target: Path) -> None:
    """The copy is in the present format."""
    shutil.copytree(package, target, ignore=LEFT_OUT, copy_function=shutil.copyfile)
    if read_manifest(target).format_version < PACKAGE_FORMAT:
        upgrade_package(target)


def with_version(card: str, version: str, origin: str) -> str:
    return re.sub(r"Version `.*`\.", lambda _: f"Version `{version}`, {origin}.", card, count=1)
