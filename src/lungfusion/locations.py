"""Where things are: the files that ship with lungfusion, and the user's project."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

MODELS = ("msh_cnn", "mfmpf")
OUTLINER = "lesion_seg"
BUNDLES = (*MODELS, OUTLINER)
DEFAULT_MODEL = "msh_cnn"
PACKAGE = Path(__file__).resolve().parent
NOT_CODE = shutil.ignore_patterns("__pycache__", "project")
CGROUP = Path("/sys/fs/cgroup")
CPU_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def shipped_root() -> Path:
    """The folder with `bundles/`, `configs/` and `dvc.yaml`: inside a wheel, or the checkout."""
    return PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]


def project_root() -> Path:
    """The enclosing DVC project, or else the working folder.

    A queued DVC experiment runs in a copy under `.dvc/tmp` that is deleted afterwards, so there the
    root is the project that queued it.
    """
    here = Path.cwd()
    for folder in here.parents:
        if folder.parts[-2:] == (".dvc", "tmp"):
            return folder.parents[1]
    return next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), here)


def work_folder(*parts: str) -> Path:
    """Unfinished work that a rerun may resume. It lies outside DVC's outputs, which DVC deletes."""
    return project_root().joinpath(".lungfusion", *parts)


def usable_cores() -> int:
    """A container sees all of its host's cores, and may have the time of only a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # the other version of cgroups, or "max"
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in files).split())
            return min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def copy_code(folder: Path) -> Path:
    """Copy the importable package, without the shipped weights, to `folder`/lungfusion."""
    return shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=NOT_CODE)
