"""Where a model came from: its commit, data and parent. `patients` has whom it saw."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from lungfusion.errors import InputError
from lungfusion.files import hash_file, read_versioned, read_yaml, write_json

LINEAGE_FORMAT = 2  # format 1 has plain hashes of patients' IDs
WEIGHTS_TAG = "weights_sha256"
UNKNOWN_PATIENTS = "unknown_patients"  # set where `seen` is known to be incomplete
SOURCE_AND_CONFIGS = ["src", "configs", "bundles/*/configs/*", "params.yaml", "dvc.yaml"]
DATASET_NAMES = {
    "points": "a team's own data",
    "crops": "crops around lesions",
    "lidc": "LIDC-IDRI",
    "luna16": "LUNA16",
}


def name_datasets(kinds: list[str]) -> str:
    """A lineage's kinds of source, as a reader knows them."""
    return ", ".join(DATASET_NAMES.get(kind, kind) for kind in kinds)


def git(*arguments: str) -> str | None:
    """Git's answer, or None without git or a repository."""
    try:
        result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return None
    return result.stdout.strip()


def source_state() -> dict[str, Any]:
    commit = git("rev-parse", "HEAD")
    return {"commit": commit, "dirty": commit is None or git("status", "--porcelain", "--", *SOURCE_AND_CONFIGS) != ""}


def copy_training(training: Path, package: Path, weights: Path | None = None) -> dict[str, Any]:
    """Copy a finished training's lineage, and its or other `weights`, to `package`/models. Returns the lineage."""
    lineage = read_versioned(training / "lineage.json", LINEAGE_FORMAT, "the training has not finished; run it again")
    if not (training / "model.pt").is_file() or hash_file(training / "model.pt") != lineage[WEIGHTS_TAG]:
        raise InputError(f"{training / 'model.pt'}: is not what the training wrote; train again")
    # Scoring code and settings shape the findings as much as the training's did.
    lineage["dirty"] = lineage["dirty"] or source_state()["dirty"]
    if weights:
        lineage[WEIGHTS_TAG] = hash_file(weights)
    write_json(package / "models" / "lineage.json", lineage)
    shutil.copyfile(weights or training / "model.pt", package / "models" / "model.pt")
    return lineage


def lineage_beside(weights: str | Path) -> Path:
    return Path(weights).with_name("lineage.json")


def dvc_outputs(*paths: Path) -> dict[str, dict[str, Any]]:
    """DVC's record of those of `paths` that a stage made, by file name. Each can be saved as a `.dvc` file."""
    if not Path("dvc.lock").is_file():
        return {}
    wanted = {path.resolve() for path in paths}
    outputs = [out for stage in read_yaml(Path("dvc.lock")).get("stages", {}).values() for out in stage.get("outs", [])]
    named = {Path(out["path"]).name: out for out in outputs if Path(out["path"]).resolve() in wanted}
    return {name: out | {"path": name} for name, out in named.items()}
