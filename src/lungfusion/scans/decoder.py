"""Run the file readers in a child process, so that one which crashes or hangs costs only its own scan."""

import faulthandler
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lungfusion.errors import InputError
from lungfusion.locations import PACKAGE
from lungfusion.scratch import sweep_scratch

PATIENCE_SECONDS = 120.0
SECONDS_PER_FILE = 0.5
_idle: list[subprocess.Popen[bytes]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class DecoderError(InputError):
    """The decoder died or hung. It may not do so another time."""


def start_decoder() -> None:
    """So that it imports its libraries while this process imports others."""
    if not _idle:
        _idle.append(_start())


def in_decoder[Result](function: Callable[..., Result], *arguments: Any, name: object, files: int = 1) -> Result:
    """`function(*arguments)`, which reads so many `files`. `name` is for errors. Each thread gets its own child."""
    child, seconds = _take(), PATIENCE_SECONDS + SECONDS_PER_FILE * files
    assert child.stdin and child.stdout
    watchdog = threading.Timer(seconds, child.kill)
    watchdog.start()
    try:
        pickle.dump((Path.cwd(), seconds, function, arguments), child.stdin)
        child.stdin.flush()
        result, error = pickle.load(child.stdout)
    except BaseException as cause:
        hung = watchdog.finished.is_set()
        child.kill()
        child.communicate()
        sweep_scratch()
        if not isinstance(cause, EOFError | BrokenPipeError | pickle.UnpicklingError):
            raise
        fate = f"was still busy with it after {seconds:.0f} s" if hung else "crashed on it, or ran out of memory"
        raise DecoderError(f"{name}: the decoder {fate}; it may be damaged, so export it again") from None
    finally:
        watchdog.cancel()
    _idle.append(child)
    if error:
        raise error
    return result


def _take() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (child := _idle.pop()).poll() is not None:
            pass
        return child
    return _start()


def _start() -> subprocess.Popen[bytes]:
    # It must run this very code, which may be a project's or a bundle's own copy.
    search_path = os.pathsep.join([str(PACKAGE.parent), *filter(None, sys.path)])
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # the libraries' complaints quote headers; ours says it in one line
        env=os.environ | {"PYTHONPATH": search_path},
        pipesize=1 << 20,
    )


def _answer_calls() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.set_threshold(100_000)  # headers are many small objects, which the default would search again and again
    import lungfusion.scans.dicom  # noqa: F401

    calls = os.fdopen(0, "rb")
    while calls.peek():
        folder, seconds, function, arguments = pickle.load(calls)
        faulthandler.dump_traceback_later(2 * seconds, exit=True)  # in case the parent is no longer there to kill it
        os.chdir(folder)
        try:
            reply: tuple[Any, Exception | None] = function(*arguments), None
        except Exception as error:
            reply = None, error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del reply


if __name__ == "__main__":
    _answer_calls()
