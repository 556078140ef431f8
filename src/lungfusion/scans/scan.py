"""A CT volume, or any other, and its place in the patient."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from itertools import permutations, product
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungfusion.errors import InputError

Array = NDArray[Any]
AIR_HU = -1000
MAX_MARGIN_MM = 5.0  # how far outside a scan a candidate may lie


class Grid(ABC):
    """Voxels, indexed [k, j, i], and the affine that places them.

    `affine` maps (i, j, k, 1) to LPS millimetres (x, y, z, 1), with whole indices at voxel centres.
    """

    affine: Array

    @property
    @abstractmethod
    def voxels(self) -> Array: ...

    @abstractmethod
    def _with(self, voxels: Array, affine: Array) -> Self: ...

    @property
    def size(self) -> Array:
        """Voxels along i, j, k."""
        return np.array(self.voxels.shape[::-1])

    @property
    def spacing(self) -> Array:
        """Millimetres a step along i, j, k."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def voxel_to_world(self, indices: ArrayLike) -> Array:
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def world_to_voxel(self, points: ArrayLike) -> Array:
        return (np.asarray(points) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def first_voxel(self, crop: Grid) -> Array:
        """The i, j, k at which a crop of this grid starts."""
        return np.rint(self.world_to_voxel(crop.affine[:3, 3])).astype(int)

    def offsets_from(self, point: ArrayLike) -> Array:
        """The x, y, z offset of every voxel from `point`, shape (k, j, i, 3)."""
        return self.voxel_to_world(np.moveaxis(np.indices(self.voxels.shape)[::-1], 0, -1)) - point

    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest x, y, z of any voxel centre."""
        corners = self.voxel_to_world(np.array(list(product((0, 1), repeat=3))) * (self.size - 1))
        return corners.min(axis=0), corners.max(axis=0)

    def contains(self, points: ArrayLike, margin_mm: float = MAX_MARGIN_MM) -> Array:
        indices, margin = self.world_to_voxel(points), 0.5 + margin_mm / self.spacing
        return ((indices >= -margin) & (indices <= self.size - 1 + margin)).all(axis=-1)

    def crop(self, start: ArrayLike, stop: ArrayLike) -> Self:
        """The voxels from `start` up to `stop` (i, j, k) that exist, without a copy."""
        first, last = np.clip(start, 0, self.size - 1), np.clip(stop, 1, self.size)
        affine = self.affine.copy()
        affine[:3, 3] = self.voxel_to_world(first)
        return self._with(self.voxels[first[2] : last[2], first[1] : last[1], first[0] : last[0]], affine)

    def around(self, point: ArrayLike, reach_mm: ArrayLike) -> Self:
        """The smallest crop that can interpolate everything within `reach_mm` of `point` along x, y and z."""
        to_voxels = np.linalg.inv(self.affine[:3, :3])
        centre = to_voxels @ (np.asarray(point) - self.affine[:3, 3])
        reach = np.abs(to_voxels) @ np.broadcast_to(reach_mm, 3)
        return self.crop(np.floor(centre - reach).astype(int), np.floor(centre + reach).astype(int) + 2)

    def upright(self) -> Self:
        """The same voxels, with i, j and k turned to run as nearly as they can along +x, +y and +z."""
        directions = self.affine[:3, :3] / self.spacing
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum()))
        voxels, affine = self.voxels.T.transpose(order), self.affine[:, [*order, 3]]
        for axis in range(3):
            if affine[axis, axis] < 0:
                voxels = np.flip(voxels, axis)
                affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
                affine[:, axis] *= -1
        return self._with(np.ascontiguousarray(voxels.T), affine)


@dataclass(frozen=True, eq=False)
class Volume(Grid):
    """Values that need not be Hounsfield units: a mask, blending weights, or a file as it was stored."""

    values: Array
    affine: Array

    @property
    def voxels(self) -> Array:
        return self.values

    def _with(self, voxels: Array, affine: Array) -> Self:
        return replace(self, values=voxels, affine=affine)


@dataclass(frozen=True)
class Acquisition:
    """What a DICOM header says of how a scan was made. Volume files say none of it."""

    maker: str = ""
    kernel: str = ""
    thickness_mm: float | None = None


@dataclass(frozen=True, eq=False)
class Scan(Grid):
    """CT in Hounsfield units. Read scans are `upright`, and nothing in them is below air."""

    hu: Array
    affine: Array
    seriesuid: str = ""
    patient_id: str = ""
    dicom_frames: tuple[Any, ...] = field(default=(), repr=False)
    """If the scan was DICOM, the image that is nearest to each slice, in the order of the images' own normal."""
    acquisition: Acquisition = Acquisition()
    cautions: tuple[str, ...] = ()
    """The limits that reading it showed."""
    geometry: Literal["trusted", "unchecked", "disputed"] = "trusted"
    """A volume file's is "unchecked" until its lungs are seen, and "disputed" if its header gives two."""

    @property
    def voxels(self) -> Array:
        return self.hu

    @property
    def thickness_mm(self) -> float:
        """As the header gives it, or else the widest step between voxels."""
        return self.acquisition.thickness_mm or float(self.spacing.max())

    def _with(self, voxels: Array, affine: Array) -> Self:
        return replace(self, hu=voxels, affine=affine)


def require_inside(scan: Scan, points: Array, rows: ArrayLike, source: str) -> None:
    """Refuse points far outside the scan, and name the convention that they seem to follow."""
    if scan.geometry == "disputed" and len(points):
        raise InputError(
            f"{source}: its points are ambiguous, since the scan's qform and sform disagree; save the scan with one"
        )
    outside = ~scan.contains(points)
    if not outside.any():
        return
    readings = {
        "they fit as RAS: negate x and y": scan.contains(points * [-1, -1, 1]).all(),
        "they fit in z, y, x order: swap x and z": scan.contains(points[:, ::-1]).all(),
        "they look like voxel indices: convert them to millimetres": (points >= 0).all()
        and (points <= scan.size.max()).all(),
    }
    cause = next((cause for cause, fits in readings.items() if fits), "check that they belong to this scan")
    bounds = ", ".join(f"{axis} {low:.0f} to {high:.0f}" for axis, low, high in zip("xyz", *scan.bounds(), strict=True))
    raise InputError(
        f"{source}: row {np.asarray(rows)[outside][0]} lies outside the scan ({bounds} mm); "
        f"coordinates are LPS millimetres in x, y, z order, and {cause}"
    )
