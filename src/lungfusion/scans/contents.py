"""List what a user's files, folders and archives hold, before any voxel is read. Nothing goes without an entry."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lungfusion.errors import InputError
from lungfusion.files import as_text
from lungfusion.locations import usable_cores
from lungfusion.parallel import MAX_WORKERS, progress
from lungfusion.scans.archives import ARCHIVE_SUFFIXES, DAMAGED_ARCHIVE, archive_name, is_bare_zip, unpack
from lungfusion.scans.decoder import DecoderError, in_decoder
from lungfusion.scans.entry import Entry
from lungfusion.scans.folders import barren_folders, walk
from lungfusion.scans.image import DAMAGED, Image, Traits
from lungfusion.scans.naming import named_apart
from lungfusion.scans.study import sort_images
from lungfusion.scans.volume_files import SUFFIXES, volume_name
from lungfusion.scratch import scratch_folder

ReadHeaders = Callable[[Path, list[str]], list[Image]]
UNKNOWN_FORMAT = f"is not a known format; give DICOM, or one of {', '.join((*SUFFIXES, *ARCHIVE_SUFFIXES))}"
MISSING = "no such file or folder; check the path, or what it links to"
# These may well hold a patient.
UNREAD_SUFFIXES = (
    ".7z",
    ".rar",
    ".iso",
    ".zipx",
    ".zip.001",
    ".7z.001",
    ".z01",
    ".zst",
    ".gpg",
    ".dcm.gz",
    ".hdr",
    ".nhdr",
)
VOXEL_SUFFIXES = (".raw", ".zraw")
MANY_FOLDERS = 20  # worth several decoders


def read_headers(folder: Path, names: list[str]) -> list[Image]:
    try:
        return in_decoder(_read_images, str(folder), names, name=folder, files=len(names)) if names else []
    except DecoderError:
        if len(names) == 1:
            return [Image(str(folder), names[0], Traits("", "", "", is_ct=True, problem=DAMAGED))]
        return read_headers(folder, names[: len(names) // 2]) + read_headers(folder, names[len(names) // 2 :])


def _read_images(folder: str, names: list[str]) -> list[Image]:
    from lungfusion.scans.dicom_headers import read_images  # only the decoder needs pydicom

    return read_images(folder, names)


def list_contents(
    paths: Sequence[Path], *, headers: ReadHeaders = read_headers, ignore: Callable[[Path], bool] = lambda path: False
) -> list[Entry]:
    """An archive is one entry, which `unpacked` opens. `ignore` tells files and folders that are no input."""
    paths = list({path.resolve(): path for path in paths}.values())
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]  # noqa: PTH100
    root = Path(os.path.commonpath(folders or [os.curdir]))
    entries = [entry for path in paths for entry in _entries_at(path, headers, ignore)]
    return named_apart(entries, root)


@contextmanager
def unpacked(entry: Entry) -> Iterator[list[Entry]]:
    """The entries inside an archive, which can be read until the block ends. Any other entry stands for itself."""
    if entry.kind != "archive" or entry.status != "read":
        yield [entry]
        return
    with scratch_folder() as folder:
        try:
            unpack(entry.location, folder)
        except InputError as error:
            yield [entry.failed("damaged", str(error).removeprefix(f"{entry.location}: "))]
            return
        except OSError as error:
            yield [entry.failed("disk", f"cannot be unpacked ({error.strerror}); check the file and the disk")]
            return
        inside = [_shown_under(each, folder, entry) for each in _entries_in(folder, read_headers, lambda path: False)]
        inside = [each.failed("damaged", DAMAGED_ARCHIVE) if each.kind == "archive" else each for each in inside]
        yield named_apart(inside, entry.source.parent)


def _shown_under(entry: Entry, folder: Path, archive: Entry) -> Entry:
    source, culprit = (path and archive.source / path.relative_to(folder) for path in (entry.source, entry.culprit))
    name = archive.seriesuid if entry.seriesuid == folder.name else entry.seriesuid
    return replace(entry, seriesuid=name, source=source or archive.source, culprit=culprit)


def _entries_at(path: Path, headers: ReadHeaders, ignore: Callable[[Path], bool]) -> list[Entry]:
    if path.is_dir():
        return _entries_in(path, headers, ignore)
    if not path.is_file():
        return [_other(path).failed("missing", MISSING)]
    if entry := _file_entry(path):
        return [entry]
    if is_bare_zip(path):
        return [_archive(path, path.name)]
    entries = sort_images(headers(path.parent, [path.name]))
    whole = [replace(entry, source=path, location=path, culprit=None) for entry in entries]
    return whole or [_other(path).failed("no_scan", UNKNOWN_FORMAT)]


def _entries_in(root: Path, headers: ReadHeaders, ignore: Callable[[Path], bool]) -> list[Entry]:
    listed = {folder: [name for name in names if not ignore(folder / name)] for folder, names in walk(root)}
    entries, unknown = [], []
    for folder, names in listed.items():
        by_name = {name: _file_entry(folder / name) for name in names if not name.endswith(VOXEL_SUFFIXES)}
        entries += [entry for entry in by_name.values() if entry]
        unknown.append((folder, [name for name, entry in by_name.items() if not entry]))
    images = _images_in(unknown, headers)
    entries += sort_images(images)
    # Only now, since each of a cohort's slices would otherwise be opened on every run.
    slices = {(image.folder, image.name) for image in images}
    others = [folder / name for folder, names in unknown for name in names if (str(folder), name) not in slices]
    entries += [_archive(path, path.name) for path in others if is_bare_zip(path)]
    holders = {entry.location for entry in entries} | set(map(Path, {image.folder for image in images}))
    for folder, is_harmless in barren_folders(listed, holders):
        if folder == root or not ignore(folder):
            entries.append(_barren(folder, is_harmless=is_harmless))
    return sorted(entries, key=lambda entry: (entry.source, entry.seriesuid))


def _images_in(folders: list[tuple[Path, list[str]]], headers: ReadHeaders) -> list[Image]:
    def read(listed: tuple[Path, list[str]]) -> list[Image]:
        return headers(*listed)

    if len(folders) < MANY_FOLDERS:
        return [image for listed in folders for image in read(listed)]
    decoders = ThreadPoolExecutor(min(usable_cores(), MAX_WORKERS))
    try:
        return [image for found in progress(decoders.map(read, folders), "folders", len(folders)) for image in found]
    finally:
        decoders.shutdown(cancel_futures=True)


def _file_entry(path: Path) -> Entry | None:
    """None for a file that only its content can tell."""
    if not path.exists():
        return _other(path).failed("missing", MISSING)
    if (name := volume_name(path)) is not None:
        return Entry(seriesuid=as_text(name), source=path, location=path, kind="volume")
    if (name := archive_name(path)) is not None:
        return _archive(path, name)
    if path.name.lower().endswith(UNREAD_SUFFIXES):
        return _other(path).failed("format", UNKNOWN_FORMAT)
    return None


def _barren(folder: Path, *, is_harmless: bool) -> Entry:
    entry = _other(folder)
    reason = "holds no CT series; give a whole chest CT series"
    if not os.access(folder, os.R_OK | os.X_OK):
        return entry.failed("disk", "cannot be opened; check its permissions")
    return entry.skipped("no_scan", reason) if is_harmless else entry.failed("no_scan", reason)


def _archive(path: Path, name: str) -> Entry:
    return Entry(seriesuid=as_text(name), source=path, location=path, kind="archive")


def _other(path: Path) -> Entry:
    return Entry(seriesuid=as_text(path.name or str(path)), source=path, location=path, kind="other")
