"""Read a volume on another grid, which may be turned, finer or coarser."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from lungfusion.scans.scan import Array, Grid, Volume


def grid_at(centre: Array, steps: Array, size: Sequence[int]) -> Volume:
    """An empty grid of `size` (i, j, k) voxels around `centre`. The columns of `steps` lead to the next voxel."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps, centre - steps @ (np.array(size) - 1) / 2])
    return Volume(np.broadcast_to(np.float32(0), tuple(size)[::-1]), affine)


def moved(volume: Volume, start: Array, end: Array, matrix: Array) -> Volume:
    """The same voxels with the point `start` at `end`, and the offsets from it multiplied by `matrix`."""
    motion = np.eye(4)
    motion[:3] = np.column_stack([matrix, end - matrix @ start])
    return Volume(volume.values, motion @ volume.affine)


def along(grid: Grid, direction: ArrayLike, start: float) -> Array:
    """Each voxel's position times `direction`, less `start`."""
    *steps, first = (np.asarray(direction) @ grid.affine[:3]).astype(np.float32)
    i, j, k = (np.arange(count, dtype=np.float32) * step for count, step in zip(grid.size, steps, strict=True))
    return (k + first - np.float32(start))[:, None, None] + (j[:, None] + i)


def covering[AnyGrid: Grid](grid: AnyGrid, other: Grid, margin_mm: float = 0.0) -> AnyGrid:
    """The crop of `grid` that holds all of `other`'s voxels."""
    low, high = other.bounds()
    return grid.around((low + high) / 2, (high - low) / 2 + other.spacing.max() / 2 + margin_mm)


def resample(
    source: Grid, target: Grid, *, extend: bool = False, average: bool = True, warp_mm: Tensor | None = None
) -> Volume:
    """The mean of `source` over each voxel of `target`, as floats; without `average`, its value at their centres.

    Beyond the source there are zeros, or with `extend` its outermost voxels. `warp_mm`, of shape
    (k, j, i, 3), moves the place at which each voxel is read.
    """
    if average or source.voxels.dtype != np.float32:
        source = covering(source, target, 0 if warp_mm is None else float(warp_mm.abs().max()))
    to_source = np.linalg.inv(source.affine) @ target.affine
    values = np.require(source.voxels, np.float32, "W")
    widths = np.maximum(np.rint(np.linalg.norm(to_source[:3, :3], axis=1) - 0.1), 1).astype(int)
    if average and widths.max() > 1:
        if not extend:  # the filter spreads the outermost voxels beyond the edge
            values = np.pad(values, [(width // 2, width // 2) for width in widths[::-1]])
            to_source[:3, 3] += widths // 2
        values = ndimage.uniform_filter(values, widths[::-1], mode="nearest" if extend else "constant")
        to_source[:3, 3] += (1 - widths % 2) / 2  # a filter of even width is off centre

    size = np.array(values.shape[::-1])[:, None]
    steps = torch.from_numpy(2 * to_source[:3, :3] / size).float()
    first = torch.from_numpy((2 * to_source[:3, 3] + 1) / size[:, 0] - 1).float()
    i, j, k = (torch.arange(count)[:, None] * steps[:, axis] for axis, count in enumerate(target.size))
    places = ((first + k)[:, None] + (j[:, None] + i).flatten(0, 1)).unflatten(1, (len(j), len(i)))
    if warp_mm is not None:
        places += warp_mm @ torch.from_numpy(2 * np.linalg.inv(source.affine[:3, :3]) / size).float().T
    padding = "border" if extend else "zeros"
    read = functional.grid_sample(torch.from_numpy(values)[None, None], places[None], "bilinear", padding, False)
    return Volume(read[0, 0].numpy(), target.affine)
