"""Open labelled scans to score a model on, whether or not they have been prepared."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lungfusion.datasets.inventory import note
from lungfusion.datasets.labelled_scans import points_jobs
from lungfusion.datasets.labels.names import listed
from lungfusion.datasets.settings import Source
from lungfusion.datasets.store import Store, close_volumes, open_store
from lungfusion.datasets.writing import build_store
from lungfusion.errors import InputError
from lungfusion.scratch import scratch_folder


@contextmanager
def open_labelled(path: str | Path, *, skip_unreadable: bool = False, workers: int = 1) -> Iterator[Store]:
    """A store as it is, or a labelled folder as a temporary store, which has no candidates or sites to train on."""
    path = Path(path)
    if not path.is_dir():
        raise InputError(f"{path}: no such folder; give a folder of labelled scans, or a store")
    if (path / "store.json").is_file():
        yield open_store(path)
        return
    source = Source(kind="points", skip_unreadable=skip_unreadable)
    jobs = [(job, source) for job in points_jobs(path, source)]
    with scratch_folder() as scratch:
        build_store(jobs, scratch / "work", scratch / "store", workers=workers, for_training=False)
        store = open_store(scratch / "store")
        if store.left_out:  # its store.json will be gone before anyone can look
            note(f"{path}: left out {listed(store.left_out, separator='; ')}")
        try:
            yield store
        finally:
            close_volumes()
