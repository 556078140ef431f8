"""Load lesion_seg: its own package, or the copy that a detector's package carries."""

from pathlib import Path

import torch

from lungfusion.detection.engines import OpenVinoEngine
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.outliner import Outliner
from lungfusion.detection.probe import answer_outliner_probe, require_same_answers
from lungfusion.errors import InputError
from lungfusion.locations import OUTLINER, shipped_root
from lungfusion.networks.weights import build_network, with_weights


def outliner_package(package: Path, manifest: Manifest) -> Path:
    """The one that this detector was evaluated with, or the shipped one if it carries none."""
    if manifest.outliner is None:
        return shipped_root() / "bundles" / OUTLINER
    if read_manifest(package / OUTLINER).version != manifest.outliner:
        raise InputError(f"{package / OUTLINER}: is not the one that the detector was evaluated with; restore it")
    return package / OUTLINER


def load_outliner(package: Path, device: torch.device | None = None, *, name: object = None) -> Outliner:
    """It runs the package's graphs on the CPU, or with a `device` its weights, for which it imports MONAI."""
    manifest, models = read_manifest(package), package / "models"
    threshold = manifest.operating_point.threshold
    if device is None:
        outliner = Outliner(OpenVinoEngine(models / "search.onnx"), OpenVinoEngine(models / "outline.onnx"), threshold)
    else:
        network = with_weights(build_network(manifest.network), models / "model.pt", device).eval()
        outliner = Outliner(
            lambda chests: network.search(chests.to(device)), lambda cubes: network.outline(cubes.to(device)), threshold
        )
    require_same_answers(manifest.probe, lambda: answer_outliner_probe(outliner), name or package)
    return outliner
