"""Tell whether inputs have changed, without reading them if they have not."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lungfusion import __version__
from lungfusion.errors import InputError
from lungfusion.files import atomic, hash_file, hash_values, read_json
from lungfusion.scans.contents import read_headers
from lungfusion.scans.entry import Entry
from lungfusion.scans.image import DAMAGED, Image
from lungfusion.scans.volume_files import data_files


def stamp(files: Iterable[Path]) -> str:
    """It changes with any write, also one that restores the date. It is empty if a file cannot be reached."""
    with suppress(OSError):
        states = [(file.name, file.stat()) for file in files]
        return hash_values([(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in states])
    return ""


def digest(files: Iterable[Path]) -> str:
    """Of the contents, for files that were copied, restored or moved."""
    with suppress(OSError):
        return hash_values(sorted(map(hash_file, files)))
    return ""


def files_of(entry: Entry) -> list[Path]:
    with suppress(OSError, InputError):  # reading it will say what is wrong
        return entry.files + (data_files(entry.location) if entry.kind == "volume" else [])
    return entry.files


def remembered_headers(cache: Path, folder: Path, names: list[str]) -> list[Image]:
    """`read_headers`, once for each state of a folder."""
    if not names:
        return []
    path, key = cache / f"{hash_values(folder.absolute())[:32]}.json", stamp(folder / name for name in names)
    with suppress(OSError, InputError):
        if key and (saved := read_json(path))["key"] == [__version__, key]:
            return [Image.from_row(str(folder), row) for row in saved["images"]]
    images = read_headers(folder, names)
    if all(image.traits.problem != DAMAGED for image in images):  # the disk or the decoder may have been at fault
        with atomic(path) as partial:
            partial.write_text(json.dumps({"key": [__version__, key], "images": [image[1:] for image in images]}))
    return images
