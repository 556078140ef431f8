"""Where the stages read and write. dvc.yaml names the same paths."""

from pathlib import Path
from typing import Any

from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.locations import OUTLINER

OUTPUTS = Path("outputs")
STORE = OUTPUTS / "store"
SPLIT = OUTPUTS / "split.json"
WEIGHT_LINKS = Path("configs/initial_weights")
LINKED = OUTPUTS / "linked.json"
# In a fine-tuned model's `detector` folder: each fold's parent, and how the two compared.
PARENTS = Path("parents")
OUTCOMES = PARENTS / "outcomes.json"


def stage_file(stage: str, model: str = "") -> Path:
    """What `configure` wrote for a stage: its settings, and hashes of its code. DVC reruns the stage if it changes."""
    return OUTPUTS / "settings" / model / f"{stage}.json"


def read_settings(stage: str, model: str = "") -> dict[str, Any]:
    if not (path := stage_file(stage, model)).is_file():
        raise InputError(f"{path}: not found; run `dvc repro configure` in the project's folder first")
    return read_json(path)["settings"]


def bundle_folder(model: str) -> Path:
    return Path("bundles", model)


def parent_folder(model: str) -> Path:
    """The package that the model starts from, or bare weights in `models/`. It exists only if there is one."""
    return OUTPUTS / "initial_weights" / model


def stage_module(stage: str, model: str = "") -> str:
    """It has a function of the stage's name."""
    own = model == OUTLINER and stage != "package"
    return f"lungfusion.pipeline.{OUTLINER}.{stage}" if own else f"lungfusion.pipeline.{stage}"
