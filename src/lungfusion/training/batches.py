"""Data sets whose items are whole batches."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from ignite.distributed import get_rank, get_world_size
from monai.transforms import Compose
from torch.utils.data import Dataset

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.scans.sampler import offset_frames
from lungfusion.scans.scan import Array
from lungfusion.scans.views import Views
from lungfusion.tables import XYZ
from lungfusion.transforms.batch import Batch

UNSEEN_SCORES = (0.05, 0.4)  # of an extra candidate, and of one of the finder's best


class Draw(NamedTuple):
    """All that a worker needs to know to make a batch, so that it can outlive an epoch."""

    places: Array
    seed: int


class Batches(Dataset[Batch], ABC):
    def __init__(self, store: Store, candidates: pd.DataFrame, views: Views, transform: Compose) -> None:
        self.store, self.views, self.transform = store, views, transform
        self.rows = candidates.index.to_numpy()
        self.labels = candidates["class"].to_numpy(np.float32)
        self._volumes, self._points = candidates.volume.to_numpy(), candidates[XYZ].to_numpy()
        self._diameters = (candidates.diameter_mm * candidates.centred).to_numpy()
        self._is_crop = (store.volumes.kind == "crop").loc[self._volumes].to_numpy()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def draw(self, step: int) -> Draw: ...

    def __getitem__(self, step: int | Draw) -> Batch:
        places, seed = step if isinstance(step, Draw) else self.draw(step)
        scans = [self.store.scan(volume) for volume in self._volumes[places].tolist()]
        batch = {
            "scan": scans,
            "point": self._points[places],
            "frame": offset_frames(scans, self.views),
            "label": self.labels[places],
            "row": places.copy(),
            "is_crop": self._is_crop[places],
            "diameter_mm": self._diameters[places],
            "seed": seed,
        }
        return self.transform.set_random_state(seed)(batch)


class DrawnBatches(Batches):
    """Random batches with a fixed share of nodules. Each depends only on the seed, the epoch and its place.

    `hard_negatives` is the share of negatives drawn in proportion to their latest score.
    """

    def __init__(
        self,
        *,
        store: Store,
        views: Views,
        transform: Compose,
        steps: int,
        batch_size: int,
        nodule_share: float,
        hard_negatives: float,
        seed: int,
    ) -> None:
        super().__init__(store, store.candidates[store.candidates.trained], views, transform)
        self.steps, self.batch_size, self.seed = steps, batch_size, seed
        self.nodule_share, self.hard_negatives = nodule_share, hard_negatives
        self._nodules, self._others = np.flatnonzero(self.labels == 1), np.flatnonzero(self.labels == 0)
        if not len(self._nodules) or not len(self._others):
            raise InputError(
                f"a training part has {len(self._nodules)} nodules and {len(self._others)} other candidates; "
                "it needs both, so add patients or change the split"
            )
        self.scores = torch.tensor(UNSEEN_SCORES)[store.candidates.scored[self.rows].to_numpy(int)]
        self.start_epoch(0)

    def describe_views(self) -> dict[str, Any]:
        return self.views.describe()

    def start_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        scores = self.scores.numpy()[self._others].astype(float) + 1e-9
        self._cumulative = np.cumsum(
            self.hard_negatives * scores / scores.sum() + (1 - self.hard_negatives) / len(scores)
        )

    def remember(self, rows: torch.Tensor, logits: torch.Tensor) -> None:
        """Keep the highest new score of each real candidate."""
        real = rows >= 0
        self.scores.scatter_reduce_(0, rows[real], logits[real].sigmoid(), "amax", include_self=False)

    def __len__(self) -> int:
        return self.steps

    def draw(self, step: int) -> Draw:
        rng = np.random.default_rng([self.seed, get_rank(), self._epoch, step])
        count = int(np.clip(round(self.batch_size * self.nodule_share), 1, self.batch_size - 1))
        others = np.searchsorted(self._cumulative, rng.uniform(0, self._cumulative[-1], self.batch_size - count))
        return Draw(np.concatenate([rng.choice(self._nodules, count), self._others[others]]), int(rng.integers(2**31)))


class ScoredBatches(Batches):
    """For validation: all the nodules among the finder's best, and `max_negatives` of the rest.

    Several processes each score an equal share.
    """

    def __init__(self, *, store: Store, views: Views, transform: Compose, batch_size: int, max_negatives: int) -> None:
        candidates = store.candidates[store.candidates.scored & store.candidates.trained]
        negatives = candidates[candidates["class"] == 0]
        candidates = candidates.drop(negatives.sample(frac=1, random_state=0).index[max_negatives:])
        super().__init__(store, candidates, views, transform)
        self.batch_size, processes = batch_size, get_world_size()
        nodules_first = np.argsort(-self.labels, kind="stable")[: len(self.rows) // processes * processes]
        self._share = np.sort(nodules_first[get_rank() :: processes])

    def __len__(self) -> int:
        return -(-len(self._share) // self.batch_size)

    def draw(self, step: int) -> Draw:
        return Draw(self._share[step * self.batch_size : (step + 1) * self.batch_size], 0)
