"""The package stage."""

from pathlib import Path

from lungfusion.datasets.splits import packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.files import read_json
from lungfusion.packaging.model_card import Card
from lungfusion.packaging.package import build_package
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, read_settings


def package(model: str) -> None:
    folder, settings = OUTPUTS / model, read_settings("card")
    folds = read_folds(SPLIT, open_store(STORE))
    fold = packaged_fold(folds)
    patients = sorted(folds[fold]["train"] + folds[fold]["validation"])
    metrics = read_json(folder / "metrics.json")
    manifest = build_package(
        bundle=Path("bundles", model),
        overrides=read_settings(model) | ({} if metrics["glance"]["used"] else {"looks::glance": False}),
        training=folder / "training" / fold,
        point=OperatingPoint(**read_json(folder / "evaluation" / "operating_point.json")),
        metrics=metrics,
        card=Card(settings["notes"], len(patients), patients if settings["public_patients"] else []),
        output=folder / "package",
    )
    print(f"{folder / 'package'}: {manifest.version}")
