"""Walk a folder as people keep it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

DOCUMENTS = (".pdf", ".txt", ".md", ".xml", ".json", ".csv", ".xlsx", ".doc", ".docx", ".htm", ".html", ".log", ".ini")


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its files' names, through links, except what operating systems leave behind.

    A folder that cannot be listed counts as empty, and a link that leads nowhere as a file.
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
        yield parent, [child.name for child in children if child.is_file() or not Path(child).exists()]


def visible_files(folder: Path) -> list[Path]:
    return sorted(parent / name for parent, names in walk(folder) for name in names if (parent / name).exists())


def barren_folders(listed: Mapping[Path, list[str]], holders: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """The topmost folders of a walk that have none of `holders` below, and whether each is surely no patient's."""
    root = next(iter(listed))
    fruitful = {folder for holder in holders for folder in (holder, *holder.parents)}
    unexplained = [folder for folder in listed if not all(name.lower().endswith(DOCUMENTS) for name in listed[folder])]
    suspect = {each for folder in unexplained for each in (folder, *folder.parents)}
    if root not in fruitful:
        yield root, False
    for folder in listed:
        if folder not in fruitful and folder != root and folder.parent in fruitful:
            is_part_of_cd = "DICOMDIR" in listed[folder.parent] or "viewer" in folder.name.lower()
            yield folder, is_part_of_cd or (folder.parent != root and folder not in suspect)


def _is_visible(child: os.DirEntry[str]) -> bool:
    return child.name[0] != "." and child.name != "__MACOSX"
