"""The package stage."""

import shutil
from pathlib import Path

from lungfusion.datasets.splits import packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.detection.manifest import read_manifest
from lungfusion.files import atomic, read_json
from lungfusion.locations import OUTLINER
from lungfusion.packaging.model_card import Card, Parent, with_remark
from lungfusion.packaging.package import build_package
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, parent_folder, read_settings
from lungfusion.pipeline.parents import inherited_overrides, is_package


def package(model: str) -> None:
    folder, settings, parent = OUTPUTS / model, read_settings("package", model), parent_folder(model)
    folds = read_folds(SPLIT, open_store(STORE))
    fold, card = packaged_fold(folds), settings["card"]
    if not (folder / "training" / fold).is_dir():  # lesion_seg, where the shipped one is used
        with atomic(folder / "package") as partial:
            shutil.copytree(bundle_folder(model), partial, ignore=shutil.ignore_patterns("models"))
            shutil.copytree(folder / "detector" / fold / "models", partial / "models")
        return
    metrics = read_json(folder / "metrics.json")
    if model != OUTLINER and is_package(parent) and not metrics["fine_tuning"]["kept"]:
        _keep_parent(parent, metrics["fine_tuning"]["summary"], folder / "package")
        return
    prefilter = {"prefilter": read_manifest(folder / "detector" / fold).scoring.prefilter}
    patients = sorted(folds[fold]["train"] + folds[fold]["validation"])
    manifest = build_package(
        bundle=bundle_folder(model),
        overrides=inherited_overrides(model) | settings["overrides"],
        scoring={key: prefilter.get(key, value) for key, value in settings["scoring"].items()},
        detector=folder / "detector" / fold,
        metrics=metrics,
        card=Card(card["notes"], patients, card["public_patients"], Parent.read(parent) if parent.is_dir() else None),
        output=folder / "package",
    )
    print(f"{folder / 'package'}: {manifest.version}")


def _keep_parent(parent: Path, summary: str, output: Path) -> None:
    """It keeps its version too, so a registry takes it for what it is."""
    with atomic(output) as partial:
        shutil.copytree(parent, partial)
        if (card := partial / "docs" / "README.md").is_file():
            card.write_text(with_remark(card.read_text("utf-8"), f"A fine-tuning was tried. {summary}"), "utf-8")
    print(f"{output}: the parent, {read_manifest(output).version}. {summary}")
