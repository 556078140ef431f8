"""Start a DVC project outside the checkout, from the same files that the checkout uses."""

import shutil
import subprocess
from pathlib import Path

from lungfusion.errors import InputError
from lungfusion.files import atomic, require_empty
from lungfusion.locations import NOT_CODE, PACKAGE, copy_code, shipped_root

FILES = ("dvc.yaml", "params.yaml", "MLproject", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore")
FOLDERS = ("bundles", "configs")


def init_project(folder: Path) -> bool:
    """The project gets its own copy of the code, so that a commit fixes all that a run depends on.

    Returns whether git could make the first commit, for which it must know the user's name.
    """
    require_empty(folder)
    if not shutil.which("git"):
        raise InputError("git: not found, and DVC needs it; install git")
    with atomic(folder.resolve()) as project:
        (project / ".dvc").mkdir(parents=True)
        for name in FILES:
            shutil.copyfile(shipped_root() / name, project / name)
        for name in FOLDERS:
            shutil.copytree(shipped_root() / name, project / name, ignore=_links)
        copy_code(project / "src")
        for arguments in (["init", "--quiet"], ["add", "--all"]):
            subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True)
        commit = subprocess.run(["git", "commit", "-m", "Start a lungfusion project"], cwd=project, capture_output=True)
    return commit.returncode == 0


def upgrade_project(project: Path) -> None:
    """Replace the project's code, pipeline, bundles and shipped recipes with this release's. Git keeps the old ones."""
    if not (project / "src" / PACKAGE.name).is_dir() or (project / "pyproject.toml").exists():
        raise InputError(f"{project}: is not a project that `lungfusion init` made; run this inside one")
    replaced = ["src", "dvc.yaml", "MLproject", "bundles", "configs/recipes"]
    status = subprocess.run(["git", "status", "--porcelain", "--", *replaced], cwd=project, capture_output=True)
    if status.returncode or status.stdout:
        raise InputError(f"{project}: has uncommitted changes in {', '.join(replaced)}; commit them first")
    with atomic(project / "src" / PACKAGE.name) as code:
        shutil.copytree(PACKAGE, code, ignore=NOT_CODE)
    for name in ("dvc.yaml", "MLproject"):
        shutil.copyfile(shipped_root() / name, project / name)
    for bundle in (shipped_root() / "bundles").iterdir():
        with atomic(project / "bundles" / bundle.name) as copy:
            shutil.copytree(bundle, copy)
    for name in ("recipes", "bundle", "initial_weights"):
        shutil.copytree(
            shipped_root() / "configs" / name, project / "configs" / name, ignore=_links, dirs_exist_ok=True
        )


def _links(folder: str, names: list[str]) -> list[str]:
    """A checkout's links to initial weights are that checkout's own."""
    return [name for name in names if Path(folder, name).is_symlink()]
