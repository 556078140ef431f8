"""DVC follows a link to a file, and passes over a link to a folder."""

import os
from collections.abc import Iterable
from pathlib import Path

from lungfusion.errors import InputError
from lungfusion.files import hash_values

WATCHED = Path("configs/watched")


def refuse_linked_folders(data: Path) -> None:
    for parent, folders, _ in os.walk(data):
        if links := [path for name in folders if name[0] != "." and (path := Path(parent, name)).is_symlink()]:
            raise InputError(f"{links[0]}: DVC does not see changes behind a linked folder; move or mount it there")


def watch(files: Iterable[Path]) -> None:
    """Link to these files from a folder that `configure` depends on, since dvc.yaml cannot know their names."""
    WATCHED.mkdir(exist_ok=True)
    for link in filter(Path.is_symlink, list(WATCHED.iterdir())):
        link.unlink()
    for path in set(files):
        (WATCHED / hash_values(path)[:16]).symlink_to(path if path.is_absolute() else Path("../..", path))
