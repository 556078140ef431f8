"""Walk a folder as people keep it."""

import os
from collections.abc import Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its files' names, through links, except what operating systems leave behind.

    A folder that cannot be listed counts as empty.
    """
    waiting, seen = [folder], set()
    while waiting:
        if (real := (parent := waiting.pop()).resolve()) in seen:
            continue
        seen.add(real)
        try:
            children = sorted((each for each in os.scandir(parent) if _is_visible(each)), key=lambda each: each.name)
        except OSError:
            children = []
        waiting += [parent / child.name for child in reversed(children) if child.is_dir()]
        yield parent, [child.name for child in children if child.is_file()]


def visible_files(folder: Path) -> list[Path]:
    return sorted(parent / name for parent, names in walk(folder) for name in names)


def _is_visible(child: os.DirEntry[str]) -> bool:
    return child.name[0] != "." and child.name != "__MACOSX" and (not child.is_symlink() or Path(child).exists())
