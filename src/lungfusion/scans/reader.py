"""The one way in for CT: DICOM, MetaImage, NRRD or NIfTI, as it lies or in an archive."""

import time
from collections.abc import Container, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lungfusion.errors import InputError
from lungfusion.scans.contents import list_contents, unpacked
from lungfusion.scans.decoder import DecoderError, in_decoder
from lungfusion.scans.entry import Entry
from lungfusion.scans.naming import with_free_name
from lungfusion.scans.scan import Scan
from lungfusion.scans.validation import check_hounsfield, to_hounsfield
from lungfusion.scans.volume_files import placements_disagree, read_volume_file, volume_name

SCANNER_MATRICES = (512, 768, 1024)
NO_CANDIDATES = "the candidates have no row for it, so it was not searched"
TWO_PLACEMENTS = "Its qform and sform disagree. Coordinates follow the sform, and ITK may place them elsewhere"


@dataclass(frozen=True)
class Loaded:
    entry: Entry
    scan: Scan | None
    """None where the entry's status is not "read"."""
    seconds: float = 0.0


def read_scan(path: str | Path, seriesuid: str | None = None) -> Scan:
    """Read one scan. Where `path` holds several, `seriesuid` says which."""
    with ExitStack() as archives:
        found = [entry for each in list_contents([Path(path)]) for entry in archives.enter_context(unpacked(each))]
        scans = [entry for entry in found if entry.status != "skipped" and entry.kind != "other"]
        named = [entry for entry in scans if seriesuid in (None, entry.seriesuid)]
        if len(named) > 1:
            raise InputError(f"{path}: holds {len(named)} CT series; name one by its seriesuid")
        if not named and scans:
            raise InputError(f"{path}: holds no series with that seriesuid; check the path")
        return read_entry((named or found)[0])


def read_entry(entry: Entry) -> Scan:
    if entry.status != "read":
        raise InputError(entry.message)
    try:
        scan = in_decoder(_read, entry, name=entry.location, files=len(entry.images))
    except InputError as error:
        raise type(error)(str(error).replace(str(entry.location), str(entry.source), 1)) from None
    return replace(scan, seriesuid=entry.seriesuid)


def load_scans(entry: Entry, taken: Container[str] = (), wanted: Container[str] | None = None) -> Iterator[Loaded]:
    """Each scan of an entry, or the reason why there is none. Those in an archive avoid the names that are `taken`.

    With `wanted`, scans that go by none of those names are skipped.
    """
    started = time.monotonic()
    with unpacked(entry) as entries:
        for each in (with_free_name(each, taken) for each in entries) if entry.kind == "archive" else entries:
            if each.status == "read" and wanted is not None and each.seriesuid not in wanted:
                each = each.skipped("no_candidates", NO_CANDIDATES)
            yield _load(each, started)
            started = time.monotonic()


def _load(entry: Entry, started: float) -> Loaded:
    try:
        return Loaded(entry, read_entry(entry) if entry.status == "read" else None, time.monotonic() - started)
    except Exception as error:  # no scan may cost the others
        return Loaded(failure(entry, error), None)


def failure(entry: Entry, error: Exception) -> Entry:
    """The entry with the reason that `error` gives."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return entry.failed("memory", "needs more memory than there is; crop the scan or use fewer workers")
    if isinstance(error, OSError):
        return entry.failed("disk", f"{error.strerror or 'cannot be read'}; check the file and the disk")
    if not isinstance(error, InputError):  # its message may quote a header
        return entry.failed("internal", f"lungfusion failed on it with a {type(error).__name__}; please report this")
    cause = "decoder" if isinstance(error, DecoderError) else "refused"
    for file in (None, *entry.files):
        prefix = f"{entry.source / file.relative_to(entry.location) if file else entry.source}: "
        if str(error).startswith(prefix):
            return entry.failed(cause, str(error).removeprefix(prefix), file)
    return entry.failed(cause, str(error))


def read_scan_file(path: Path) -> Scan:
    """A volume file in Hounsfield units, however small, read in this process. Its name is its seriesuid."""
    volume = read_volume_file(path)
    return _in_hounsfield(Scan(volume.values, volume.affine, volume_name(path) or ""), path)


def _read(entry: Entry) -> Scan:
    path = entry.location
    if entry.kind == "dicom":
        from lungfusion.scans.dicom import read_series

        return _in_hounsfield(read_series(entry.images, str(path)), path)
    scan = read_scan_file(path)
    if scan.size.min() == 1:
        raise InputError(f"{path}: is a single 2D slice; give a whole 3D volume")
    at_origin = np.isclose(np.abs(scan.bounds()).min(axis=0), 0).all()
    if at_origin and np.allclose(scan.spacing, 1) and any((scan.size == side).sum() > 1 for side in SCANNER_MATRICES):
        raise InputError(
            f"{path}: has a scanner's matrix but voxels of 1 mm at the origin, so its spacing was lost when it was "
            "saved from an array; save it again with its geometry"
        )
    if placements_disagree(path):
        return replace(scan, geometry="disputed", cautions=(TWO_PLACEMENTS,))
    return replace(scan, geometry="unchecked")


def _in_hounsfield(scan: Scan, path: Path) -> Scan:
    check_hounsfield(scan.hu, str(path))
    return replace(scan, hu=to_hounsfield(scan.hu))
