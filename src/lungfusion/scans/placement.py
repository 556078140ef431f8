"""How a DICOM volume lies in its study, which tells a reformat from its source, also once the images are gone."""

from dataclasses import dataclass
from itertools import product
from typing import Self

from lungfusion.scans.entry import Entry
from lungfusion.scans.passes import slice_normal

AXIAL_COSINE = 0.8
COVERED_SHARE = 0.6  # of a reformat's length, by its source


@dataclass(frozen=True)
class Placement:
    is_axial: bool
    is_reformat: bool
    """By its headers' own word."""
    z_step: float
    z_low: float
    z_high: float

    @classmethod
    def of(cls, entry: Entry) -> Self:
        traits, origins = entry.images[0].traits, [image.position[2] for image in entry.images]
        across, down = traits.steps[2] * traits.shape[1], traits.steps[5] * traits.shape[0]
        corners = list(map(sum, product((min(origins), max(origins)), (0, across), (0, down))))
        is_axial = bool(abs(slice_normal(entry.images[0])[2]) > AXIAL_COSINE)
        step = (max(origins) - min(origins)) / (len(origins) - 1)
        return cls(is_axial, traits.is_reformat, step, min(corners), max(corners))

    @property
    def may_be_reformat(self) -> bool:
        return self.is_reformat or not self.is_axial

    def is_reformat_of(self, source: Self) -> bool:
        if self.is_axial and (not self.is_reformat or source.is_reformat or source.z_step > 1.05 * self.z_step):
            return False
        shared = min(source.z_high, self.z_high) - max(source.z_low, self.z_low)
        return source.is_axial and shared >= COVERED_SHARE * (self.z_high - self.z_low)
