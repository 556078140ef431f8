"""MONAI transforms that turn a batch of points into network input. They are thin over the sampler."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import Randomizable, Transform

from lungfusion.datasets.resident import Resident
from lungfusion.scans import sampler
from lungfusion.scans.crops import crop_around, upload
from lungfusion.scans.views import Views
from lungfusion.transforms.batch import Batch


@dataclass(eq=False)
class CropBlocksd(Transform):
    """The last step on the host: replace `scan`, `point` and `frame` with native voxels. It reorders the samples."""

    views: Views
    resident: Resident | None = None

    def __call__(self, data: Batch) -> Batch:
        find_start = self.resident.find_start if self.resident else None
        crops, order = crop_around(data["scan"], data["point"], data["frame"], self.views.reach, find_start)
        return {
            "blocks": crops,
            "label": torch.from_numpy(data["label"][order])[:, None],
            "row": torch.from_numpy(data["row"][order]),
            "seed": data["seed"],
        }


@dataclass(eq=False)
class SampleViewsd(Transform):
    """Read `image`, in Hounsfield units, from the blocks."""

    views: Views

    def __call__(self, data: Batch) -> Batch:
        offsets = upload(self.offsets(), data["blocks"][0].above_air.device)
        return data | {"image": sampler.sample(data["blocks"], offsets, nearest=self.views.nearest)}

    def offsets(self) -> torch.Tensor:
        return self.views.offsets


@dataclass(eq=False)
class RandSampleSlicesd(SampleViewsd, Randomizable):
    """Read only `slices` of each perspective. A slice network sees one at a time, so fewer give more varied steps."""

    slices: int

    def offsets(self) -> torch.Tensor:
        by_perspective = self.views.offsets.unflatten(0, (3, -1)).numpy()
        chosen = np.sort(self.R.permutation(by_perspective.shape[1])[: self.slices])
        return torch.from_numpy(by_perspective.take(chosen, axis=1)).flatten(0, 1)


@dataclass(eq=False)
class Windowd(Transform):
    """Clip `image` to the views' window and scale it from 0 to 1."""

    views: Views

    def __call__(self, data: Batch) -> Batch:
        return data | {"image": sampler.window(data["image"], self.views.window_hu)}
