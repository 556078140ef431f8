"""Do the same work for every scan that a user names, where one bad scan must not stop the rest."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from lungfusion.errors import InputError
from lungfusion.locations import usable_cores
from lungfusion.parallel import parallel_map, progress
from lungfusion.scans.folders import scan_groups
from lungfusion.scans.reader import NoScanError, ScanReaders, is_zip, open_scans, readers_among
from lungfusion.scans.scan import Scan

Result = TypeVar("Result")
CORES_PER_SCAN = 2  # one scan's own threads keep about this many busy
MAX_WORKERS = 8
OUT_OF_MEMORY = (MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class _Part:
    """What one worker reads: all of a path that the user gave, or some `files` below it."""

    given: Path
    files: list[Path] | None = None

    @property
    def name(self) -> Path:
        return Path(os.path.commonpath(self.files)) if self.files else self.given

    def open(self) -> AbstractContextManager[ScanReaders]:
        if self.files is None or is_zip(self.files[0]):
            return open_scans(self.name)
        return nullcontext(readers_among(self.files, self.name))


def map_scans(
    work: Callable[[Scan, Path], Result],
    paths: Sequence[Path],
    description: str,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
) -> Iterator[tuple[str, Result] | InputError]:
    """For each series at each path, its seriesuid and result, or the error that it met."""
    paths = [path.absolute() for path in paths] if ray_address else paths
    workers = workers or min(usable_cores() // CORES_PER_SCAN, MAX_WORKERS)
    parts = [part for path in paths for part in _parts(path)]
    outcomes = parallel_map(partial(_read_part, work), parts, workers=workers, ray_address=ray_address)
    first_seen: dict[str, Path] = {}
    answered = set()
    try:
        for found, part in zip(progress(outcomes, description, len(parts)), parts, strict=True):
            for outcome in found:
                answered.add(part.given)
                if isinstance(outcome, InputError):
                    yield outcome
                elif (twin := first_seen.get(outcome[0])) is not None:
                    yield InputError(f"{part.name}: has the same seriesuid as {twin}; rename or omit one")
                else:
                    first_seen[outcome[0]] = part.name
                    yield outcome
    except InputError as error:  # the workers are gone, and the scans that they finished still count
        yield error
        return
    for path in paths:
        if path not in answered:  # read whole, it says what it holds instead of scans
            yield from _read_part(work, _Part(path))


def _parts(path: Path) -> list[_Part]:
    with suppress(OSError):  # reading the whole will report it
        groups = scan_groups(path) if path.is_dir() else []
        if len(groups) > 1 or any(is_zip(files[0]) for files in groups):
            return [_Part(path, files) for files in groups]
    return [_Part(path)]


def _read_part(work: Callable[[Scan, Path], Result], part: _Part) -> list[tuple[str, Result] | InputError]:
    outcomes: list[tuple[str, Result] | InputError] = []
    try:
        with part.open() as readers:
            for seriesuid, read in readers.items():
                try:
                    outcomes.append((seriesuid, work(read(), part.name)))
                except (InputError, OSError, *OUT_OF_MEMORY) as error:
                    outcomes.append(_one_line(error, part.name))
    except (InputError, OSError) as error:
        if not (part.files and isinstance(error, NoScanError)):  # such as a viewer's zip beside the scans
            outcomes.append(_one_line(error, part.name))
    return outcomes


def _one_line(error: Exception, path: Path) -> InputError:
    """A new error, since the caught one's traceback would keep the whole scan in memory."""
    if isinstance(error, OUT_OF_MEMORY):
        return InputError(f"{path}: needs more memory than there is; crop the scan or use fewer workers")
    return InputError(str(error) if isinstance(error, InputError) else f"{path}: {error}; check the file and the disk")
