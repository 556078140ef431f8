"""Divide a folder of many scans into parts that can be read apart."""

from collections import defaultdict
from pathlib import Path

from lungfusion.scans.reader import is_zip, visible_files
from lungfusion.scans.volume_files import volume_name


def scan_groups(folder: Path) -> list[list[Path]]:
    """Each volume file and zip, and the other files of each subfolder. Subfolders that share a series stay together."""
    volumes, by_folder = [], defaultdict(list)
    for file in visible_files(folder):
        if volume_name(file) or is_zip(file):
            volumes.append([file])
        else:
            by_folder[file.parent].append(file)
    if len(by_folder) < 2:
        return [*by_folder.values(), *volumes]
    from lungfusion.scans.dicom import series_of

    groups: list[tuple[set[str], list[Path]]] = []
    for files in by_folder.values():
        series = {uid for uid in map(series_of, files) if uid}
        for sharing in [group for group in groups if group[0] & series]:
            groups.remove(sharing)
            series, files = sharing[0] | series, sharing[1] + files
        groups.append((series, files))
    return [*(files for _, files in groups), *volumes]
