"""The hash_weights stage: copy each model's parent into the outputs, so that `dvc push` keeps it with its child."""

import shutil
from pathlib import Path

from lungfusion.errors import InputError
from lungfusion.files import atomic, hash_file, read_json, write_json
from lungfusion.locations import OUTLINER
from lungfusion.pipeline.layout import LINKED, parent_folder
from lungfusion.pipeline.parents import REGISTERED, parent_files


def hash_weights() -> None:
    for model, parent in read_json(LINKED).items():
        shutil.rmtree(folder := parent_folder(model), ignore_errors=True)
        if parent:
            with atomic(folder) as partial:
                _copy_parent(model, parent, partial)
        write_json(folder.with_suffix(".json"), list(map(hash_file, parent_files(str(folder / "models" / "model.pt")))))


def _copy_parent(model: str, parent: str, folder: Path) -> None:
    weights = Path(parent)
    if parent.startswith(REGISTERED):
        _copy_package(model, parent, folder)
    elif weights.parts[-2:] == ("models", "model.pt") and weights.with_name("manifest.json").is_file():
        _copy_package(model, weights.parents[1], folder)
    else:
        (folder / "models").mkdir(parents=True)
        shutil.copyfile(weights, folder / "models" / "model.pt")
        if (lineage := weights.with_name("lineage.json")).is_file():
            shutil.copyfile(lineage, folder / "models" / lineage.name)


def _copy_package(model: str, name: str | Path, folder: Path) -> None:
    # These import PyTorch, which a pipeline without parents is spared.
    from lungfusion.detection.detector import Detector
    from lungfusion.detection.loading import open_package
    from lungfusion.detection.manifest import read_manifest

    with open_package(name) as package:
        if (kind := read_manifest(package).name) != model:
            raise InputError(f"{model}.initial_weights: {name} holds {kind}; give weights of {model}")
        if model != OUTLINER:
            Detector.load(package, name=name)  # it is scored after the training, so it must load now
        exported_code = shutil.ignore_patterns("lungfusion")
        shutil.copytree(package, folder, ignore=exported_code, copy_function=shutil.copyfile)
