"""Where a model came from: commit, data and patients. It holds hashes, never an identifier."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.files import hash_file, hash_values, read_versioned, read_yaml, write_json

LINEAGE_FORMAT = 1
WEIGHTS_TAG = "weights_sha256"
UNKNOWN_PATIENTS = "unknown_patients"  # set where `seen` is known to be incomplete
IDENTIFIERS = ("patient_id", "seriesuid", "hash")
SOURCE_AND_CONFIGS = ["src", "configs", "bundles/*/configs/*", "params.yaml", "dvc.yaml"]


def git(*arguments: str) -> str | None:
    """Git's answer, or None without git or a repository."""
    try:
        result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return result.stdout.strip()


def source_state() -> dict[str, Any]:
    commit = git("rev-parse", "HEAD")
    return {"commit": commit, "dirty": commit is None or git("status", "--porcelain", "--", *SOURCE_AND_CONFIGS) != ""}


def copy_training(training: Path, package: Path) -> dict[str, Any]:
    """Copy a finished training's weights and lineage to `package`/models. Returns the lineage."""
    lineage = read_versioned(training / "lineage.json", LINEAGE_FORMAT, "the training has not finished; run it again")
    if not (training / "model.pt").is_file() or hash_file(training / "model.pt") != lineage[WEIGHTS_TAG]:
        raise InputError(f"{training / 'model.pt'}: is not what the training wrote; train again")
    # Scoring code and settings shape the findings as much as the training's did.
    lineage["dirty"] = lineage["dirty"] or source_state()["dirty"]
    write_json(package / "models" / "lineage.json", lineage)
    shutil.copyfile(training / "model.pt", package / "models" / "model.pt")
    return lineage


def lineage_beside(weights: str | Path) -> Path:
    return Path(weights).with_name("lineage.json")


def fingerprints(store: Store) -> set[str]:
    """Hashes of every patient, series and volume, so that an overlap shows under any of the three."""
    return {_fingerprint(value) for column in IDENTIFIERS for value in store.volumes[column]}


def seen_patients(store: Store, lineage: dict[str, Any]) -> set[str]:
    """The store's patients whom weights of this lineage saw, under any name."""
    seen, columns = set(lineage["seen"]), store.volumes[list(IDENTIFIERS)]
    return set(store.volumes.patient_id[columns.map(lambda value: _fingerprint(value) in seen).any(axis=1)])


def _fingerprint(value: str) -> str:
    return hash_values(value)[:16]


def dvc_outputs(*paths: Path) -> dict[str, dict[str, Any]]:
    """DVC's record of those of `paths` that a stage made, by file name. Each can be saved as a `.dvc` file."""
    if not Path("dvc.lock").is_file():
        return {}
    wanted = {path.resolve() for path in paths}
    outputs = [out for stage in read_yaml(Path("dvc.lock")).get("stages", {}).values() for out in stage.get("outs", [])]
    named = {Path(out["path"]).name: out for out in outputs if Path(out["path"]).resolve() in wanted}
    return {name: out | {"path": name} for name, out in named.items()}
