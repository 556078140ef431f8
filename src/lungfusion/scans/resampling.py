"""Read a volume on another grid, which may be turned, finer or coarser."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from lungfusion.scans.scan import Array, Grid, Volume


def grid_at(centre: Array, steps: Array, size: Sequence[int]) -> Volume:
    """An empty grid of `size` (i, j, k) voxels around `centre`. The columns of `steps` lead to the next voxel."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps, centre - steps @ (np.array(size) - 1) / 2])
    return Volume(np.broadcast_to(np.float32(0), tuple(size)[::-1]), affine)


def resample(source: Grid, target: Grid, *, extend: bool = False, warp_mm: Tensor | None = None) -> Volume:
    """The mean of `source` over each voxel of `target`, as floats.

    Beyond the source there are zeros, or with `extend` its outermost voxels. `warp_mm`, of shape
    (k, j, i, 3), moves the place at which each voxel is read.
    """
    low, high = target.bounds()
    margin = target.spacing.max() / 2 + (0 if warp_mm is None else float(warp_mm.abs().max()))
    source = source.around((low + high) / 2, (high - low) / 2 + margin)
    to_source = np.linalg.inv(source.affine) @ target.affine
    values = source.voxels.astype(np.float32)
    widths = np.maximum(np.rint(np.linalg.norm(to_source[:3, :3], axis=1) - 0.1), 1).astype(int)
    if widths.max() > 1:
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
