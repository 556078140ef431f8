"""A model that costs a test less time."""

import shutil
from dataclasses import replace

from processes import REPOSITORY

from lungfusion.detection.manifest import read_manifest


def quick_package(folder):
    """The shipped weights on 30 candidates a scan, which is enough for a phantom."""
    manifest = read_manifest(shutil.copytree(REPOSITORY / "bundles/msh_cnn", folder))
    replace(manifest, scoring=replace(manifest.scoring, candidates_per_scan=30)).write(folder)
    return folder
