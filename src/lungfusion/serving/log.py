"""The server's log, which holds only lines that were written here, since libraries quote what they were given."""

import logging
import threading
import time
import traceback
import warnings
from collections.abc import Callable

import pydicom

log = logging.getLogger("lungfusion.serving")


def start_log() -> None:
    handler = logging.StreamHandler()
    handler.formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    handler.formatter.converter = time.gmtime
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger().handlers = [logging.NullHandler()]
    threading.excepthook = lambda fault: log_fault("a thread stopped", fault.exc_value)
    # For good, because one thread's `without_warnings` would otherwise end in the middle of another's.
    warnings.simplefilter("ignore")
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE


def log_fault(what: str, error: BaseException | None) -> None:
    """The kind of error and where it arose. Its message may quote a header."""
    if isinstance(error, OSError) and error.strerror:
        log.error("%s: %s", what, error.strerror)
    elif error:
        log.error("%s: %s\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)).rstrip())


def repeat(name: str, step: Callable[[], float], stop: threading.Event) -> threading.Thread:
    """A thread that calls `step`, and waits for as many seconds as that returns. It outlives any error."""

    def run() -> None:
        pause = 0.0
        while not stop.wait(pause):
            try:
                pause = step()
            except Exception as error:
                log_fault(f"{name} failed, and will try again", error)
                pause = 5

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
