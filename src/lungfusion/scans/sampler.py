"""The one sampler. Native voxels around each point are moved to the device, and read there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lungfusion.scans.crops import Blocks, crop_around, upload
from lungfusion.scans.scan import AIR_HU, Array, Scan
from lungfusion.scans.views import Box, Views

ALIGNED_MM = 1e-6  # that a step along one axis may stray along another


def offset_frames(scans: Sequence[Scan], views: Views) -> Array:
    """For each scan, the matrix from grid offsets to millimetres. Augmentation turns and scales these."""
    if views.native_voxels:
        return np.array([scan.affine[:3, :3] for scan in scans])
    return np.tile(np.eye(3), (len(scans), 1, 1))


def sample(stacks: Sequence[Blocks], offsets: Tensor, *, nearest: bool = False) -> Tensor:
    """HU at `offsets` (..., 3) in every block, shape (batch, ...). Outside a scan there is air."""
    points, values = offsets.reshape(-1, 3).T, []
    for blocks in stacks:
        voxels = blocks.above_air if blocks.inside is None else blocks.above_air * blocks.inside
        size = upload(torch.tensor(voxels.shape[:0:-1])[:, None], voxels.device)
        # The nudge makes a point halfway between two voxels pick the same one in any batch.
        centre = blocks.to_voxels[..., 3:] + (0.5001 if nearest else 0.5)
        # With the points along the last axis, this is one wide product and not many of three columns.
        grid = (2 * blocks.to_voxels[..., :3] / size).flatten(0, 1).mm(points).unflatten(0, (-1, 3))
        grid = grid.add_(2 * centre / size - 1).mT
        mode = "nearest" if nearest else "bilinear"
        values.append(functional.grid_sample(voxels[:, None], grid[:, None, None], mode, align_corners=False))
    return torch.cat(values).view(-1, *offsets.shape[:-1]).add_(AIR_HU)


def _sample_box(blocks: Blocks, box: Box) -> Tensor:
    """`sample` for a box along the blocks' own axes, as one small product for each axis, in half the time."""
    voxels, weights = blocks.above_air, []
    for axis, offsets, count in zip((2, 1, 0), box, voxels.shape[1:], strict=True):
        places = blocks.to_voxels[:, axis, axis, None] * offsets + blocks.to_voxels[:, axis, 3:]
        weights.append((1 - (places[..., None] - torch.arange(count)).abs()).clamp_(min=0))
    through, down, across = weights
    rows = (voxels.flatten(1, 2) @ across.mT).unflatten(1, voxels.shape[1:3])
    planes = down[:, None] @ rows
    return (through @ planes.flatten(2)).unflatten(2, planes.shape[2:]).add_(AIR_HU)


def window(hu: Tensor, window_hu: Sequence[float]) -> Tensor:
    low, high = window_hu
    return (hu - low).div_(high - low).clamp_(0, 1)


def read_views(scan: Scan, points: Array, views: Views, device: torch.device | str = "cpu") -> Tensor:
    """The views of `points` (LPS millimetres) in Hounsfield units, on `device`."""
    scans, device = [scan] * len(points), torch.device(device)
    crops, order = crop_around(scans, points, offset_frames(scans, views), views.reach)
    stacks, is_aligned = crops.to(device), np.abs(scan.affine[:3, :3] - np.diag(scan.spacing)).max() < ALIGNED_MM
    if device.type == "cpu" and is_aligned and views.boxes and not views.nearest:
        hu = torch.cat([views.arrange([_sample_box(blocks, box) for box in views.boxes]) for blocks in stacks])
    else:
        hu = sample(stacks, upload(views.offsets, device), nearest=views.nearest)
    return hu[upload(order.argsort(), device)]


def network_input(scan: Scan, points: Array, views: Views, device: torch.device | str = "cpu") -> Tensor:
    """The views of `points`, windowed from 0 to 1."""
    return window(read_views(scan, points, views, device), views.window_hu)
