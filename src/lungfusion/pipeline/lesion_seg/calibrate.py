"""The calibrate stage of lesion_seg: compile each fold's weights, or take the shipped ones if none were trained."""

import shutil
from dataclasses import replace
from pathlib import Path

from lungfusion.datasets.splits import read_folds
from lungfusion.datasets.store import open_store
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.detection.probe import answer_outliner_probe
from lungfusion.detection.saved_outliner import load_outliner
from lungfusion.detection.scoring import Scoring
from lungfusion.files import atomic, clear_leftovers
from lungfusion.locations import OUTLINER
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.packaging.graphs import export_graph
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, read_settings
from lungfusion.scans.lesion_grids import CUBE_SHAPE, SEARCH_SHAPE
from lungfusion.tracking.lineage import copy_training


def calibrate(model: str) -> None:
    point = OperatingPoint(threshold=read_settings("calibrate", model)["scoring"]["mass_threshold"])
    clear_leftovers(OUTPUTS / model)
    with atomic(OUTPUTS / model / "detector") as folder:
        for fold in read_folds(SPLIT, open_store(STORE)):
            if (training := OUTPUTS / model / "training" / fold).is_dir():
                manifest = _compile(training, folder / fold)
            else:
                shutil.copytree(bundle_folder(model) / "models", folder / fold / "models")
                manifest = read_manifest(folder / fold)
            replace(manifest, operating_point=point).write(folder / fold)


def _compile(training: Path, folder: Path) -> Manifest:
    lineage, models = copy_training(training, folder), folder / "models"
    network = with_weights(build_network(lineage["network"]), models / "model.pt")
    export_graph(network, "search", SEARCH_SHAPE, models / "search.onnx")
    export_graph(network, "outline", CUBE_SHAPE, models / "outline.onnx")
    described = {key: lineage[key] for key in ("network", "views")}
    manifest = Manifest(name=OUTLINER, **described, decisions=[], scoring=Scoring()).with_files(folder)
    manifest.write(folder)
    return replace(manifest, probe=answer_outliner_probe(load_outliner(folder)))
