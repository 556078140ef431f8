"""Workers that make batches ahead of a GPU."""

import io
import mmap
import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.reduction import DupFd
from tempfile import TemporaryFile
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from lungfusion.locations import usable_cores
from lungfusion.training.batches import Batches, Draw

MAX_WORKERS = 14


def batch_loader(dataset: Dataset[Any], device: torch.device, workers: int | None = None) -> DataLoader[Any]:
    """On a CPU, workers would only take cores from the network, so by default it has none."""
    on_gpu, draws = device.type == "cuda", _Draws(dataset) if isinstance(dataset, Batches) else None
    if workers is None:
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(MAX_WORKERS, cores - 1, len(dataset)) if on_gpu else 0  # type: ignore[arg-type]
    settings: dict[str, Any] = {"num_workers": workers, "persistent_workers": bool(draws)} if workers > 0 else {}
    if settings and sys.platform == "linux":
        settings |= {"multiprocessing_context": "fork", "collate_fn": _Parcel}
    # With its own generator, starting workers leaves the seed of dropout alone.
    return DataLoader(dataset, None, sampler=draws, pin_memory=on_gpu, generator=torch.Generator(), **settings)


@dataclass
class _Draws:
    batches: Batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Draw]:
        return map(self.batches.draw, range(len(self)))


class _Parcel:
    """A batch that leaves its worker in a nameless file. PyTorch would use /dev/shm, of which a container has 64 MB."""

    def __init__(self, batch: Any) -> None:
        # Here, and not while it is pickled: a queue only prints an error, and the training would wait for ever.
        arrays: list[pickle.PickleBuffer] = []
        _TensorsAsArrays(rest := io.BytesIO(), 5, buffer_callback=arrays.append).dump(batch)
        spans = []
        with TemporaryFile() as file:
            for array in arrays:
                start = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
                spans.append(slice(start, start + file.write(array.raw())))
            file.write(b"\0")  # an empty file cannot be mapped
            file.flush()
            self._contents = rest.getvalue(), DupFd(file.fileno()), spans

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_parcel, self._contents


class _TensorsAsArrays(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (torch.from_numpy, (value.numpy(),)) if isinstance(value, torch.Tensor) else NotImplemented


def _open_parcel(rest: bytes, descriptor: Any, spans: list[slice]) -> Any:
    with os.fdopen(descriptor.detach(), "r+b") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))
    return pickle.loads(rest, buffers=[memory[span] for span in spans])
