"""Build a store from data sets. An interrupted run resumes with the scans that it had not finished."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lungfusion.datasets.case import Job
from lungfusion.datasets.crops import crops_jobs
from lungfusion.datasets.labelled_scans import points_jobs
from lungfusion.datasets.lidc import lidc_jobs
from lungfusion.datasets.luna16 import luna16_jobs
from lungfusion.datasets.phantom_files import phantom_jobs
from lungfusion.datasets.settings import Source
from lungfusion.datasets.writing import build_store
from lungfusion.files import hash_values
from lungfusion.imports import hash_code
from lungfusion.locations import usable_cores, work_folder
from lungfusion.scans.folders import visible_files

JOB_LISTS: dict[str, Callable[[Path, Source], list[Job]]] = {
    "phantoms": phantom_jobs,
    "luna16": luna16_jobs,
    "lidc": lidc_jobs,
    "points": points_jobs,
    "crops": crops_jobs,
}
MAX_WORKERS = 16


def prepare(
    root: Path, sources: Sequence[Source], output: Path, *, workers: int | None = None, ray_address: str | None = None
) -> None:
    places = [(root / source.path).resolve() for source in sources]
    jobs = [
        (job, source) for source, at in zip(sources, places, strict=True) for job in JOB_LISTS[source.kind](at, source)
    ]
    work = work_folder("prepare", _work_key(sources, places))
    work.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(work.with_suffix(".lock")):
        workers = workers or min(usable_cores(), MAX_WORKERS)
        print(f"prepare: {build_store(jobs, work, output, workers=workers, ray_address=ray_address)}")
        shutil.rmtree(work)
    for abandoned in work.parent.glob("*/"):  # made with other settings, files or code, and as large as a store
        with suppress(Timeout), FileLock(abandoned.with_suffix(".lock"), timeout=0):
            shutil.rmtree(abandoned, ignore_errors=True)


def _work_key(sources: Sequence[Source], places: Sequence[Path]) -> str:
    """Work is resumed only with the same settings, files and code."""
    files = [file for place in places for file in (visible_files(place) if place.is_dir() else [place])]
    for source, place in zip(sources, places, strict=True):
        files += [place / source.readings.xml, place / source.readings.headers] if source.readings else []
    stamps = [(file, status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
    code = hash_code([__name__])
    return hash_values([source.model_dump() for source in sources], stamps, code)[:16]
