"""List the scans in a data set's folder, also inside its archives, and make jobs that read them."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from lungfusion.datasets.case import Case, Job, Unused
from lungfusion.datasets.settings import Source
from lungfusion.errors import InputError
from lungfusion.files import as_text
from lungfusion.parallel import progress
from lungfusion.scans.archives import archive_name, unpack
from lungfusion.scans.contents import ReadHeaders, list_contents, read_headers, unpacked
from lungfusion.scans.entry import Entry
from lungfusion.scans.folders import visible_files
from lungfusion.scans.naming import is_scan, with_free_name
from lungfusion.scans.reader import read_entry
from lungfusion.scans.scan import Scan
from lungfusion.scratch import scratch_folder

Locate = Callable[[Path], Path]
"""From a path as the user knows it, which may lead through an archive, to where that is on disk."""
MakeCase = Callable[[Scan, Locate], Case]


def list_entries(
    folder: Path,
    *,
    ignore: Callable[[Path], bool],
    headers: ReadHeaders = read_headers,
    look_inside: Callable[[list[Entry], list[Path], Locate], list[Entry]] = lambda entries, files, locate: entries,
) -> list[Entry]:
    """Under the names that `predict` gives. Every path in them is as the user knows it.

    `look_inside` is called for the folder and for each archive while its files are on disk, and returns those of
    its entries that it has no other use for.
    """
    outer = list_contents([folder], headers=headers, ignore=ignore)
    archives = [entry for entry in outer if entry.kind == "archive"]
    entries = look_inside([entry for entry in outer if entry.kind != "archive"], visible_files(folder), Path)
    taken = {entry.seriesuid for entry in entries if is_scan(entry)}
    seen = {_identity(entry) for entry in entries if entry.status == "read"} if archives else set()
    for archive in progress(archives, "listing archives", len(archives)):
        with unpacked(archive) as inside:
            if inside[0].kind == "archive" and inside[0].source == archive.source:  # it could not be unpacked
                entries += inside
                continue
            depth = len(inside[0].source.relative_to(archive.source).parts)
            root = (inside[0].location / "_").parents[depth]
            known, locate = partial(_moved, root, archive.source), partial(_moved, archive.source, root)
            with _as_known({archive.source: root}):
                files = [known(file) for file in visible_files(root)]
                inside = look_inside([_relocated(entry, known) for entry in inside], files, locate)
        for entry in inside:
            if entry.status == "read" and (series := _identity(entry)):
                entry = (
                    entry.skipped("copy", "is a copy of a series that is read elsewhere") if series in seen else entry
                )
                seen.add(series)
            entries.append(entry := with_free_name(entry, taken))
            taken |= {entry.seriesuid} if is_scan(entry) else set()
    return entries


def _identity(entry: Entry) -> int | None:
    """The same for a series and for the archive that it was unpacked from, which must not be two patients."""
    images = frozenset((image.instance, image.position, image.traits) for image in entry.images if image.instance)
    return hash(images) if images else None


def unread(entry: Entry, folder: Path) -> Unused:
    """The account of an entry that gives no case. A folder without scans may hold labels or notes."""
    if entry.status == "failed" and entry.cause != "no_scan":
        return Unused(as_text(entry.message), failed=True)
    return left_out(entry.source, folder, entry.reason.partition("; ")[0])


def left_out(path: Path, folder: Path, reason: str) -> Unused:
    """Its path is relative, so that the store is the same wherever the data lies."""
    return Unused(as_text(f"{path.relative_to(folder)}: {reason}"))


def stop_at_failures(unused: Sequence[Unused], source: Source) -> None:
    """Before hours go into the other scans."""
    failures = [each.reason for each in unused if each.failed]
    if failures and not source.skip_unreadable:
        more = f" ({len(failures) - 1} more inputs cannot be read either)" if len(failures) > 1 else ""
        raise InputError(failures[0] + more)


def note(message: str) -> None:
    print(as_text(f"note: {message}"), file=sys.stderr)


def scan_jobs(scans: Sequence[tuple[Entry, MakeCase]], unused: Sequence[Unused]) -> list[Job]:
    """One for each scan, or for each archive, so that it is unpacked once."""
    groups: dict[object, list[tuple[Entry, MakeCase]]] = defaultdict(list)
    for number, (entry, make_case) in enumerate(scans):
        groups[_archive_of(entry.source) or number].append((entry, make_case))
    jobs: list[Job] = [partial(_read, group) for group in groups.values()]
    return [*jobs, partial(list, unused)] if unused else jobs


def _read(scans: Sequence[tuple[Entry, MakeCase]]) -> Iterator[Case | Unused]:
    folders: dict[Path, Path] = {}

    def locate(path: Path) -> Path:
        if not (archive := _archive_of(path)):
            return path
        if archive not in folders:
            unpack(archive, folder := scratch.enter_context(scratch_folder()))
            folders[archive] = folder
        return _moved(archive, folders[archive], path)

    with ExitStack() as scratch:
        for entry, make_case in scans:
            try:
                with _as_known(folders):
                    case = make_case(read_entry(_relocated(entry, locate)), locate)
            except InputError as error:
                yield Unused(as_text(error), failed=True)
            else:
                yield case


def _archive_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if archive_name(each) and each.is_file()), None)


def _moved(old: Path, new: Path, path: Path) -> Path:
    return new / path.relative_to(old)


def _relocated(entry: Entry, locate: Locate) -> Entry:
    folders = {folder: str(locate(Path(folder))) for folder in {image.folder for image in entry.images}}
    images = tuple(image._replace(folder=folders[image.folder]) for image in entry.images)
    return replace(entry, location=locate(entry.location), images=images)


@contextmanager
def _as_known(folders: dict[Path, Path]) -> Iterator[None]:
    """Errors name each archive in the place of the folder that it was unpacked to."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for archive, folder in folders.items():
            message = message.replace(str(folder), str(archive))
        raise InputError(message) from None
