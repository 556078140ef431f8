"""Whether a model that was trained from uncommitted changes, as `dvc exp run` does, has since been committed."""

import json
import subprocess
import sys
from contextlib import chdir
from typing import Any

from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.errors import InputError
from lungfusion.files import read_yaml
from lungfusion.locations import OUTLINER, project_root
from lungfusion.pipeline.layout import OUTPUTS
from lungfusion.tracking.lineage import source_state


def find_commit(manifest: Manifest) -> str | None:
    """HEAD, if the project is committed, DVC finds the model's stages up to date, and they made these weights."""
    with chdir(project_root()):
        try:
            built = read_manifest(OUTPUTS / manifest.name / "package")
        except InputError:
            return None
        if _made_from(built) != _made_from(manifest) or (state := source_state())["dirty"]:
            return None
        return state["commit"] if _is_up_to_date(manifest.name) else None


def _made_from(manifest: Manifest) -> tuple[Any, ...]:
    """All but the threshold, which `lungfusion calibrate` may have moved."""
    return manifest.sha256["model.pt"], manifest.views, manifest.scoring, manifest.outliner, manifest.code


def _is_up_to_date(model: str) -> bool:
    stages = ["configure", "hash_weights", "prepare", "split", f"train@{OUTLINER}", f"calibrate@{OUTLINER}"]
    stages += [f"{stage}@{model}" for stage in ("train", "calibrate", "evaluate", "package")]
    status = subprocess.run([sys.executable, "-m", "dvc", "status", "--json", *stages], capture_output=True)
    if status.returncode:
        return False
    # A clone that has pulled the store has no raw data.
    without_data = [{"changed deps": {str(read_yaml(project_root() / "params.yaml")["data"]): "deleted"}}]
    return all(changes == without_data for changes in json.loads(status.stdout).values())
