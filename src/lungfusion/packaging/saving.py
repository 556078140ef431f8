"""Turn a training's weights into a detector, and save it."""

import shutil
from dataclasses import replace
from pathlib import Path

from lungfusion.candidates.finder import RANKER
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.probe import answer_probe
from lungfusion.detection.scoring import Scoring
from lungfusion.files import hash_values
from lungfusion.imports import hash_code
from lungfusion.locations import OUTLINER
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.packaging.graphs import export_graph
from lungfusion.scans.views import build_views
from lungfusion.tracking.lineage import copy_training


def compile_detector(
    training: Path, scoring: Scoring, outliner: Path, folder: Path, weights: Path | None = None
) -> Detector:
    """Write all but the manifest to `folder`/models. The detector is uncalibrated, and runs those very files.

    `weights` take the place of the training's, for the parent that it started from.
    """
    lineage, models = copy_training(training, folder, weights), folder / "models"
    shutil.copyfile(RANKER, models / "ranker.json")
    network, views = with_weights(build_network(lineage["network"]), models / "model.pt"), build_views(lineage["views"])
    manifest = replace(
        Manifest.of(lineage["model"], network, views, scoring), outliner=carry_outliner(outliner, folder)
    )
    export_graph(network, "decisions", views.offsets.shape[:-1], models / "model.onnx")
    if manifest.scoring.prefilter:
        export_graph(network, "prefilter", views.offsets.shape[:-1], models / "prefilter.onnx")
    return Detector.assemble(manifest.with_files(folder), folder)


def carry_outliner(outliner: Path, package: Path) -> str:
    """Copy lesion_seg's files into a detector's package. Returns its version."""
    shutil.copytree(outliner / "models", package / OUTLINER / "models", copy_function=shutil.copyfile)
    return read_manifest(package / OUTLINER).version


def save_detector(detector: Detector, folder: Path) -> None:
    """Write the manifest, with the answers of the running code to the probe."""
    if not detector.manifest.scoring.prefilter:
        (folder / "models" / "prefilter.onnx").unlink(missing_ok=True)
    code = hash_values(hash_code([Detector.__module__]))
    replace(detector.manifest.with_files(folder), probe=answer_probe(detector), code=code).write(folder)
