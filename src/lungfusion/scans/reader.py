"""The one way in for CT: a DICOM folder or zip, MetaImage, NRRD or NIfTI."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lungfusion.errors import InputError
from lungfusion.scans.archives import unpack_zip
from lungfusion.scans.scan import Scan
from lungfusion.scans.validation import check_hounsfield, to_hounsfield
from lungfusion.scans.volume_files import read_volume_file, volume_name

ScanReaders = dict[str, Callable[[], Scan]]


class NoScanError(InputError):
    """A folder or zip holds nothing that could be a scan."""


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def read_scan(path: str | Path, seriesuid: str | None = None) -> Scan:
    """Read one scan. Where `path` holds several series, `seriesuid` says which."""
    with open_scans(Path(path)) as readers:
        if seriesuid is None and len(readers) > 1:
            raise InputError(f"{path}: holds {len(readers)} CT series; name one by its seriesuid")
        if seriesuid is not None and seriesuid not in readers:
            raise InputError(f"{path}: holds no series with that seriesuid; check the path")
        return readers[seriesuid or next(iter(readers))]()


@contextmanager
def open_scans(path: Path) -> Iterator[ScanReaders]:
    """For each series at `path`, its seriesuid and a function that reads it."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    if path.is_file() and is_zip(path):
        with TemporaryDirectory(prefix="lungfusion-") as folder:
            unpack_zip(path, Path(folder))
            with _named_as(folder, path):
                readers = _find(Path(folder))
            yield {uid: _named_as(folder, path)(read) for uid, read in readers.items()}
    else:
        yield _find(path)


@contextmanager
def _named_as(folder: str, archive: Path) -> Iterator[None]:
    """Errors name the zip, not the temporary folder."""
    try:
        yield
    except InputError as error:
        raise type(error)(str(error).replace(folder, str(archive))) from error


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, through links, except what operating systems leave behind."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        repeated = (real := Path(parent).resolve()) in seen
        seen.add(real)
        folders[:] = [] if repeated else sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        files += [] if repeated else [Path(parent, name) for name in names if name[0] != "."]
    return sorted(path for path in files if path.is_file())


def _find(path: Path) -> ScanReaders:
    if path.is_file() and path.suffix.lower() != ".dcm":
        return {volume_name(path) or path.name: partial(_read_whole_file, path)}
    files = [path] if path.is_file() else visible_files(path)
    if readers := readers_among(files, path):
        return readers
    from lungfusion.scans.dicom import describe_contents

    raise NoScanError(f"{path}: holds {describe_contents(files)}; give a whole chest CT series")


def readers_among(files: list[Path], folder: Path) -> ScanReaders:
    """The scans in these files of `folder`, if any."""
    volumes = [file for file in files if volume_name(file)]
    series = dicom_readers([file for file in files if not volume_name(file)], folder)
    readers = series | {volume_name(file) or "": partial(_read_whole_file, file) for file in volumes}
    if len(readers) < len(series) + len(volumes):
        raise InputError(f"{folder}: two scans share a name, which is their seriesuid; rename one")
    return readers


def dicom_readers(files: list[Path], folder: Path) -> ScanReaders:
    from lungfusion.scans import dicom

    def read(frames: list[dicom.Frame] | InputError) -> Scan:
        if isinstance(frames, InputError):
            raise frames
        return in_hounsfield(dicom.read_series(frames, str(folder)), folder)

    return {uid: partial(read, frames) for uid, frames in dicom.find_series(files).items()}


def read_scan_file(path: Path) -> Scan:
    """A volume file in Hounsfield units, however small. Its name is its seriesuid."""
    volume = read_volume_file(path)
    return in_hounsfield(Scan(volume.values, volume.affine, volume_name(path) or ""), path)


def _read_whole_file(path: Path) -> Scan:
    scan = read_scan_file(path)
    if scan.size.min() == 1:
        raise InputError(f"{path}: is a single 2D slice; give a whole 3D volume")
    return scan


def in_hounsfield(scan: Scan, path: Path) -> Scan:
    check_hounsfield(scan.hu, str(path))
    return replace(scan, hu=to_hounsfield(scan.hu))
