"""Give each scan a name that no other has, and that the same inputs give again."""

import os
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from lungfusion.files import as_text, hash_values
from lungfusion.scans.archives import archive_name
from lungfusion.scans.entry import Entry

# A cohort's layout gives every patient's file such a name, also while it has only one patient.
GENERIC_NAMES = ("ct", "data", "image", "imaging", "img", "scan", "vol", "volume")
MAX_FOLDERS = 3


def named_apart(entries: Sequence[Entry], root: Path) -> list[Entry]:
    """A name that scans share is joined with the folders between each and `root`."""
    counts = Counter(entry.seriesuid for entry in entries if is_scan(entry))
    named: list[Entry] = []
    taken: set[str] = set()
    for entry in entries:
        if is_scan(entry):
            is_generic = entry.kind == "volume" and entry.seriesuid.lower() in GENERIC_NAMES
            if is_generic or counts[entry.seriesuid] > 1:
                entry = _with_folders(entry, root)
            entry = with_free_name(entry, taken)
            taken.add(entry.seriesuid)
        named.append(entry)
    return named


def is_scan(entry: Entry) -> bool:
    """Whether it is one, even if it cannot be read."""
    return entry.kind in ("dicom", "volume") and entry.status != "skipped"


def with_free_name(entry: Entry, taken: Container[str]) -> Entry:
    """A name that is taken is joined with as many of the scan's folders as it takes."""
    if not is_scan(entry) or entry.seriesuid not in taken:
        return entry
    source = Path(os.path.abspath(entry.source))  # noqa: PTH100  (a link keeps its own name)
    plain = replace(entry, seriesuid=entry.own_name or entry.seriesuid)
    for root in (source.parent if entry.kind == "volume" else source).parents[:MAX_FOLDERS]:
        if (named := _with_folders(plain, root)).seriesuid not in taken:
            return named
    return entry.renamed(f"{entry.seriesuid}_{hash_values(source, [image.instance for image in entry.images])[:8]}")


def _with_folders(entry: Entry, root: Path) -> Entry:
    folder = entry.source.parent if entry.kind == "volume" else entry.source
    parts = Path(os.path.relpath(folder, root)).parts
    folders = [as_text(archive_name(Path(part)) or part) for part in parts if part != ".."]
    if not folders:
        return entry
    return entry.renamed(
        "_".join([*folders, entry.seriesuid] if entry.kind == "volume" else [entry.seriesuid, *folders])
    )
