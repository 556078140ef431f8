"""Batches for lesion_seg: patches of chests for the search, and cubes around prompts for the outlines."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from ignite.distributed import get_rank
from ignite.engine import Engine, Events
from monai.engines import PrepareBatch
from monai.transforms import Compose
from torch.utils.data import Dataset

from lungfusion.datasets.hosts import Host, load_host
from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.scans.lesion import LESION_TYPES
from lungfusion.scans.lesion_grids import cube_image, describe_grids
from lungfusion.transforms.patch import Patch

HOSTS_PER_EPOCH = 16  # each takes seconds to load, and about 50 MB


class DrawnPatches(Dataset[dict[str, Any]]):
    """Random batches. Each depends only on the seed, the epoch and its place."""

    def __init__(
        self, *, store: Store, chest: Compose, cube: Compose, steps: int, batch_size: int, chest_share: float, seed: int
    ) -> None:
        self.store, self.chest, self.cube = store, chest, cube
        self.steps, self.batch_size, self.seed = steps, batch_size, seed
        self.chests = int(np.clip(round(batch_size * chest_share), 1, batch_size - 1))
        self.scores = torch.empty(0)  # a checkpoint keeps those of hard negatives, and here none are mined
        self._scans = store.volumes.index[store.volumes.kind == "scan"].to_numpy()
        self._host = lru_cache(HOSTS_PER_EPOCH)(lambda volume: load_host(store, volume))
        self._hosts: list[Host] = []

    @property
    def can_draw(self) -> bool:
        return len(self._scans) > 0 and not self.store.lesions.empty

    def describe_views(self) -> dict[str, Any]:
        return describe_grids()

    def start_epoch(self, epoch: int) -> None:
        """Load the epoch's hosts, before any worker is forked."""
        if not self.can_draw:
            raise InputError(
                f"a part has {len(self._scans)} whole scans and {len(self.store.lesions)} outlines; "
                "lesion_seg needs both, so add masks or change the split"
            )
        self._epoch = epoch
        chosen = np.random.default_rng([self.seed, epoch]).permutation(self._scans)[:HOSTS_PER_EPOCH]
        self._hosts = [self._host(volume) for volume in sorted(chosen)]
        for host in self._hosts:
            _ = host.pyramid.coarse

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> dict[str, Any]:
        if not self._hosts:
            self.start_epoch(0)
        rng = np.random.default_rng([self.seed, get_rank(), self._epoch, step])

        def drawn(transform: Compose, count: int) -> list[Any]:
            transform.set_random_state(int(rng.integers(2**31)))
            return [transform(Patch(self._hosts[place])) for place in rng.integers(len(self._hosts), size=count)]

        chests, cubes = drawn(self.chest, self.chests), drawn(self.cube, self.batch_size - self.chests)
        image = {
            "chest": [patch.image.hu[None] for patch in chests],
            "cube": [cube_image(patch.image.hu, patch.pitch_mm) for patch in cubes],
        }
        label = {
            "chest": [patch.target for patch in chests],
            "cube": [patch.target for patch in cubes],
            "type": [LESION_TYPES.index(patch.type) if patch.type else -1 for patch in cubes],
            "is_lesion": [np.float32(patch.role != "empty") for patch in cubes],
        }
        return {"image": _tensors(image), "label": _tensors(label)}


def _tensors(lists: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(np.array(values)) for name, values in lists.items()}


@dataclass(eq=False)
class NewHosts:
    """Tell the patches which epoch it is."""

    patches: DrawnPatches

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.EPOCH_STARTED, lambda: self.patches.start_epoch(trainer.state.epoch))


class PatchesOnDevice(PrepareBatch):
    def __call__(  # type: ignore[override]
        self, batchdata: dict[str, Any], device: torch.device, non_blocking: bool = False
    ) -> tuple[dict[str, torch.Tensor], ...]:
        parts = (batchdata["image"], batchdata["label"])
        return tuple({name: each.to(device, non_blocking=True) for name, each in part.items()} for part in parts)
