"""The package stage."""

from lungfusion.datasets.splits import packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.files import read_json
from lungfusion.packaging.model_card import Card
from lungfusion.packaging.package import build_package
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, read_settings


def package(model: str) -> None:
    folder, settings = OUTPUTS / model, read_settings("package", model)
    folds = read_folds(SPLIT, open_store(STORE))
    fold, card = packaged_fold(folds), settings["card"]
    patients = sorted(folds[fold]["train"] + folds[fold]["validation"])
    manifest = build_package(
        bundle=bundle_folder(model),
        overrides=settings["overrides"],
        detector=folder / "detector" / fold,
        metrics=read_json(folder / "metrics.json"),
        card=Card(card["notes"], len(patients), patients if card["public_patients"] else []),
        output=folder / "package",
    )
    print(f"{folder / 'package'}: {manifest.version}")
