"""One function over many inputs: here, on local cores or on a Ray cluster, with progress."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from lungfusion.errors import InputError
from lungfusion.locations import usable_cores

SECONDS_BETWEEN_LOG_LINES = 15
CORES_PER_SCAN = 2  # one scan's own threads keep about this many busy
MAX_WORKERS = 8


def workers_for_scans() -> int:
    return min(usable_cores() // CORES_PER_SCAN, MAX_WORKERS)


def progress[Item](items: Iterable[Item], description: str, total: int) -> Generator[Item]:
    """A bar on a terminal; in a log, a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(
            *Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True), transient=True
        ) as bar:
            yield from bar.track(items, total, description=description)
        return
    last = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if done < total and time.monotonic() - last > SECONDS_BETWEEN_LOG_LINES:
            print(f"{description}: {done} of {total}", file=sys.stderr, flush=True)
            last = time.monotonic()


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    workers: int,
    ray_address: str | None = None,
    on_gpus: bool = False,
) -> Iterator[Result]:
    """Results in the order of `items`. `function` must be importable by the workers.

    Each local worker has its `LOCAL_RANK`. With `on_gpus`, each of Ray's gets a GPU, if the cluster has any.
    """
    workers = min(workers, len(items))
    if ray_address:
        yield from _map_on_ray(function, items, ray_address, on_gpus)
    elif workers <= 1:
        yield from map(function, items)
    else:
        threads = max(1, usable_cores() // workers)
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(workers, context, _start_worker, (workers, threads, context.Value("i", 0)))
        try:
            yield from pool.map(function, items)
        except BrokenProcessPool as error:
            raise InputError(
                "a worker process died, most likely for lack of memory; set LUNGFUSION_WORKERS lower"
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's thread, this one does not keep an interrupted process from ending."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def hide_header_values() -> None:
    """For a command, a worker or a server: pydicom's warnings quote what they found in a header."""
    warnings.filterwarnings("ignore", module="pydicom")


def _start_worker(workers: int, threads: int, started: Any) -> None:
    import torch

    with started.get_lock():
        os.environ.update(LOCAL_RANK=str(started.value), LOCAL_WORLD_SIZE=str(workers))
        started.value += 1
    hide_header_values()
    torch.set_num_threads(threads)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would otherwise outlive a killed parent for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)  # the main thread then deletes what it has unpacked


def _map_on_ray[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], address: str, on_gpus: bool
) -> Iterator[Result]:
    try:
        import ray
    except ImportError as error:
        raise InputError("a Ray address needs Ray; in the checkout, run: pip install '.[ray]'") from error

    _require_listening(address)
    with ray.init(address, log_to_driver=False, logging_level=logging.ERROR):
        gpus = int(on_gpus and "GPU" in ray.cluster_resources())

        @ray.remote(num_gpus=gpus, max_calls=0)  # or a worker with a GPU would end after each task
        def task(item: Item) -> Result:
            hide_header_values()
            return function(item)

        try:
            results = deque(task.remote(item) for item in items)
            while results:  # Ray frees a result once nothing refers to it
                yield ray.get(results.popleft())
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None


def _require_listening(address: str) -> None:
    """Ray would retry a mistyped address for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if port.isdigit():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except OSError as error:
            raise InputError(f"{address}: no Ray cluster answers there; start it or correct the address") from error
