"""DVC follows a link to a file, and passes over a link to a folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from lungfusion.errors import InputError


def refuse_linked_folders(data: Path) -> None:
    for parent, folders, _ in os.walk(data):
        if links := [path for name in folders if name[0] != "." and (path := Path(parent, name)).is_symlink()]:
            raise InputError(f"{links[0]}: DVC does not see changes behind a linked folder; move or mount it there")


def link_to(files: Mapping[str, Path], folder: Path) -> None:
    """Fill `folder` with links by these names. As a stage's dependency, it changes whenever one of the files does."""
    for link in filter(Path.is_symlink, list(folder.iterdir())):
        link.unlink()
    for name, path in files.items():
        (folder / name).symlink_to(path if path.is_absolute() else Path(*[".."] * len(folder.parts), path))
