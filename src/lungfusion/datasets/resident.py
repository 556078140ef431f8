"""A store's voxels in a GPU's memory, so that a batch sends only where its crops lie."""

import gc
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lungfusion.datasets.store import Store
from lungfusion.scans.scan import Array


@dataclass(frozen=True, eq=False)
class Resident:
    voxels: Tensor
    starts: dict[str, int]
    """By the name of a volume's file."""

    @classmethod
    def load(cls, volumes: dict[str, Array], device: torch.device) -> Resident:
        ends = np.cumsum([0, *(hu.size for hu in volumes.values())]).tolist()
        voxels = torch.empty(ends[-1], dtype=torch.int16, device=device)
        for start, hu in zip(ends, volumes.values(), strict=False):
            voxels[start : start + hu.size] = torch.from_numpy(hu.flatten())
        return cls(voxels, dict(zip(volumes, ends, strict=False)))

    def find_start(self, hu: Array) -> int | None:
        """Of a stored volume, or a crop of one. A copy that an augmentation has made is not resident."""
        mapped = _map_under(hu)
        if mapped is None or (start := self.starts.get(str(mapped.filename))) is None:
            return None
        is_box = hu.strides == mapped.strides and mapped.flags.c_contiguous
        return start + (hu.ctypes.data - mapped.ctypes.data) // hu.itemsize if is_box else None


def stored_volumes(store: Store) -> dict[str, Array]:
    """Those that candidates lie in. Donors are blended on the host."""
    volumes = (store.scan(volume).hu for volume in store.candidates.volume.unique())
    return {str(mapped.filename): hu for hu in volumes if (mapped := _map_under(hu)) is not None}


def keep_on_device(store: Store, device: torch.device, memory_share: float) -> Resident | None:
    """The store's voxels, if they fit in `memory_share` of a GPU's free memory. Otherwise each batch is sent."""
    if device.type != "cuda":
        return None
    gc.collect()  # an earlier fold's copy
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info(device)
    needed = sum(store.scan(volume).hu.nbytes for volume in store.candidates.volume.unique())
    return Resident.load(stored_volumes(store), device) if needed <= memory_share * free else None


def _map_under(hu: Array) -> np.memmap | None:
    owner: object = hu
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    return owner if isinstance(owner, np.memmap) else None
