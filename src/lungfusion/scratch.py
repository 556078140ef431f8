"""Temporary folders for patients' files. None outlives a run that is stopped, or the next run after a kill."""

import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = "lungfusion-scratch-"
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_in_use: set[Path] = set()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Its lock tells other processes that it is in use, and ends with this process however that ends."""
    sweep_scratch()
    folder = Path(tempfile.gettempdir(), PREFIX + uuid.uuid4().hex)
    with _lock(folder), _removed_when_stopped():
        _in_use.add(folder)
        try:
            folder.mkdir(mode=0o700)
            yield folder
        finally:
            _remove(folder)
            _in_use.discard(folder)


def sweep_scratch() -> None:
    """Delete what killed processes left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/"):
        with suppress(OSError), _lock(folder):  # it is in use, or another user's
            _remove(folder)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()


@contextmanager
def _removed_when_stopped() -> Iterator[None]:
    """By default these signals end Python without running any `finally`."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    caught = [number for number in STOP_SIGNALS if in_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    for number in caught:
        signal.signal(number, _stop)
    try:
        yield
    finally:
        for number in caught:
            if signal.getsignal(number) is _stop:
                signal.signal(number, signal.SIG_DFL)


def _stop(number: int, frame: object) -> None:
    for folder in list(_in_use):
        _remove(folder)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
