"""The package stage."""

import shutil

from lungfusion.datasets.splits import packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.detection.manifest import read_manifest
from lungfusion.files import atomic, read_json
from lungfusion.packaging.model_card import Card
from lungfusion.packaging.package import build_package
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, read_settings


def package(model: str) -> None:
    folder, settings = OUTPUTS / model, read_settings("package", model)
    folds = read_folds(SPLIT, open_store(STORE))
    fold, card = packaged_fold(folds), settings["card"]
    if not (folder / "training" / fold).is_dir():  # lesion_seg, where the shipped one is used
        with atomic(folder / "package") as partial:
            shutil.copytree(bundle_folder(model), partial, ignore=shutil.ignore_patterns("models"))
            shutil.copytree(folder / "detector" / fold / "models", partial / "models")
        return
    prefilter = {"prefilter": read_manifest(folder / "detector" / fold).scoring.prefilter}
    manifest = build_package(
        bundle=bundle_folder(model),
        overrides=settings["overrides"],
        scoring={key: prefilter.get(key, value) for key, value in settings["scoring"].items()},
        detector=folder / "detector" / fold,
        metrics=read_json(folder / "metrics.json"),
        card=Card(card["notes"], sorted(folds[fold]["train"] + folds[fold]["validation"]), card["public_patients"]),
        output=folder / "package",
    )
    print(f"{folder / 'package'}: {manifest.version}")
