"""A lesion's voxels, and the words for its type and size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from lungfusion.scans.scan import Array, Volume

LesionType = Literal["solid", "part_solid", "ground_glass", "calcified"]
LESION_TYPES: tuple[LesionType, ...] = get_args(LesionType)
SUBSOLID: tuple[LesionType, ...] = ("part_solid", "ground_glass")
MASS_MM = 30.0  # a larger lesion is a mass, and no longer a nodule
SAME_LESION_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class Lesion:
    """A reference outline: a boolean mask on its scan's grid, cropped to the lesion."""

    mask: Volume
    type: LesionType | None = None

    @cached_property
    def points(self) -> Array:
        """The x, y, z of each of its voxels."""
        return self.mask.voxel_to_world(np.argwhere(self.mask.values)[:, ::-1])

    @cached_property
    def centre(self) -> Array:
        return centroid(self.mask)

    @cached_property
    def diameter_mm(self) -> float:
        return ball_diameter(volume_of(self.mask))


def volume_of(shares: Volume) -> float:
    """Cubic millimetres, where each voxel holds the share of it that counts."""
    return float(shares.values.sum(dtype=float) * abs(np.linalg.det(shares.affine[:3, :3])))


def ball_diameter(volume_mm3: float) -> float:
    """That of a ball of the same volume, as in LUNA16."""
    return float(np.cbrt(6 * volume_mm3 / np.pi))


def centroid(shares: Volume) -> Array:
    profiles = [shares.values.sum(axis=others, dtype=float) for others in ((0, 1), (0, 2), (1, 2))]
    return shares.voxel_to_world([np.average(np.arange(len(profile)), weights=profile) for profile in profiles])


def cropped(mask: Volume) -> Volume:
    """The smallest crop that holds every non-zero voxel. There must be one."""
    first, last = bounding_box(mask.values)
    return mask.crop(first, last + 1)


def bounding_box(mask: Array) -> Array:
    """The first and the last i, j, k that hold anything."""
    return np.transpose([np.flatnonzero(mask.any(axis=others))[[0, -1]] for others in ((0, 1), (0, 2), (1, 2))])


def shared_voxels(first: Volume, second: Volume) -> int:
    """How many voxels two masks have in common. Both are crops of one grid."""
    offset = first.first_voxel(second)
    start, stop = np.maximum(offset, 0), np.minimum(offset + second.size, first.size)
    if (start >= stop).any():
        return 0
    return int((first.crop(start, stop).values & second.crop(start - offset, stop - offset).values).sum())


def overlap(first: Volume, second: Volume) -> float:
    """The share of the smaller mask that lies in the larger."""
    return shared_voxels(first, second) / int(min(first.values.sum(), second.values.sum()))


def padded(volume: Volume, voxels: int) -> Volume:
    """With this many zeros on every side."""
    affine = volume.affine.copy()
    affine[:3, 3] = volume.voxel_to_world(np.full(3, -voxels))
    return replace(volume, values=np.pad(volume.values, voxels), affine=affine)
