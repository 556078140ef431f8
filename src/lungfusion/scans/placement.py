"""How a DICOM volume lies in its study, which tells a reformat from its source, also once the images are gone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lungfusion.scans.entry import Entry
from lungfusion.scans.passes import slice_normal

AXIAL_COSINE = 0.8
# Of a reformat's extent along each axis, by its source. A coronal image is often squared off with padding.
COVERED_SHARE = {"axial": 0.85, "other": 0.6}


@dataclass(frozen=True)
class Placement:
    is_axial: bool
    is_reformat: bool
    """By its headers' own word."""
    z_step: float
    low: list[float]
    high: list[float]
    """The corners of its box in x, y and z."""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        traits, origins = entry.images[0].traits, np.array([image.position for image in entry.images])
        across, down = np.reshape(traits.steps, (2, 3)) * np.array(traits.shape[::-1])[:, None]
        corners = np.array([origins, origins + across, origins + down, origins + across + down]).reshape(-1, 3)
        is_axial = bool(abs(slice_normal(entry.images[0])[2]) > AXIAL_COSINE)
        step = float(np.ptp(origins[:, 2])) / (len(origins) - 1)
        return cls(is_axial, traits.is_reformat, step, corners.min(axis=0).tolist(), corners.max(axis=0).tolist())

    @property
    def may_be_reformat(self) -> bool:
        return self.is_reformat or not self.is_axial

    def is_reformat_of(self, source: Self) -> bool:
        if self.is_axial and (not self.is_reformat or source.is_reformat or source.z_step > 1.05 * self.z_step):
            return False
        shared = np.minimum(source.high, self.high) - np.maximum(source.low, self.low)
        needed = COVERED_SHARE["axial" if self.is_axial else "other"] * np.subtract(self.high, self.low)
        return source.is_axial and bool((shared >= needed).all())
