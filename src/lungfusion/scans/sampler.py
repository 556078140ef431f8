"""The one sampler. Native voxels around each point are stacked, moved to the device and read in one call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lungfusion.scans.scan import AIR_HU, Array, Scan
from lungfusion.scans.views import Views


@dataclass(frozen=True)
class Blocks:
    """A batch of small crops, filled up with air to one shape."""

    above_air: Tensor
    """HU above air, shape (batch, k, j, i), so that zero padding is air."""
    to_voxels: Tensor
    """For each crop, the (3, 4) affine from a grid offset to its voxel (i, j, k)."""
    spacing: Tensor

    def to(self, device: torch.device) -> "Blocks":
        tensors = (self.above_air, self.to_voxels, self.spacing)
        return Blocks(*(tensor.to(device, non_blocking=True) for tensor in tensors))

    def pin_memory(self) -> "Blocks":
        """Called by a `DataLoader`."""
        return replace(self, above_air=self.above_air.pin_memory())


def offset_frames(scans: Sequence[Scan], views: Views) -> Array:
    """For each scan, the matrix from grid offsets to millimetres. Augmentation turns and scales these."""
    return np.array([scan.affine[:3, :3] if views.native_voxels else np.eye(3) for scan in scans])


def crop_around(scans: Sequence[Scan], points: Array, frames: Array, views: Views) -> list[Scan]:
    """Just the voxels that each point's views will read."""
    reaches = np.abs(frames) @ views.offsets.abs().flatten(0, -2).amax(0).numpy()
    return [scan.around(point, reach) for scan, point, reach in zip(scans, points, reaches, strict=True)]


def stack(crops: Sequence[Scan], points: Array, frames: Array) -> Blocks:
    voxels = np.full((len(crops), *np.max([crop.hu.shape for crop in crops], axis=0)), AIR_HU, np.int16)
    for block, crop in zip(voxels, crops, strict=True):
        depth, height, width = crop.hu.shape
        block[:depth, :height, :width] = crop.hu
    np.minimum(voxels, np.iinfo(np.int16).max + AIR_HU, out=voxels)
    voxels -= AIR_HU
    affines = np.array([crop.affine for crop in crops])
    placed = np.concatenate([frames, (points - affines[:, :3, 3])[..., None]], axis=-1)
    to_voxels = np.linalg.solve(affines[:, :3, :3], placed)
    spacing = np.linalg.norm(affines[:, :3, :3], axis=1)
    return Blocks(torch.from_numpy(voxels), torch.from_numpy(to_voxels).float(), torch.from_numpy(spacing).float())


def sample(blocks: Blocks, offsets: Tensor, *, nearest: bool = False) -> Tensor:
    """HU at `offsets` (..., 3) in every block, shape (batch, ...). Outside a scan there is air."""
    voxels = blocks.above_air
    size = torch.tensor(voxels.shape[:0:-1])[:, None].to(voxels.device, non_blocking=True)
    # The nudge makes a point halfway between two voxels pick the same one in any batch.
    centre = blocks.to_voxels[..., 3:] + (0.5001 if nearest else 0.5)
    points = offsets.to(voxels.device, non_blocking=True).reshape(-1, 3).T
    # With the points along the last axis, this is one wide product and not many of three columns.
    grid = (2 * blocks.to_voxels[..., :3] / size).flatten(0, 1).mm(points).unflatten(0, (-1, 3))
    grid = grid.add_(2 * centre / size - 1).mT
    mode = "nearest" if nearest else "bilinear"
    values = functional.grid_sample(voxels[:, None].float(), grid[:, None, None], mode, align_corners=False)
    return values.view(len(voxels), *offsets.shape[:-1]).add_(AIR_HU)


def window(hu: Tensor, window_hu: Sequence[float]) -> Tensor:
    low, high = window_hu
    return (hu - low).div_(high - low).clamp_(0, 1)


def read_views(scan: Scan, points: Array, views: Views, device: torch.device | str = "cpu") -> Tensor:
    """The views of `points` (LPS millimetres) in Hounsfield units, on `device`."""
    scans = [scan] * len(points)
    frames = offset_frames(scans, views)
    blocks = stack(crop_around(scans, points, frames, views), points, frames)
    return sample(blocks.to(torch.device(device)), views.offsets, nearest=views.nearest)


def network_input(scan: Scan, points: Array, views: Views, device: torch.device | str = "cpu") -> Tensor:
    """The views of `points`, windowed from 0 to 1."""
    return window(read_views(scan, points, views, device), views.window_hu)
