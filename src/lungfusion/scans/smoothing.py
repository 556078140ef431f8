"""Blur and regrid a volume in one step."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lungfusion.scans.scan import Scan

SLICES_AT_ONCE = 8
ROWS_AT_ONCE = 16
Band = tuple[slice, slice, Tensor]
"""Some new samples, the old ones that they draw on, and the weights between the two."""


def smooth(scan: Scan, *, pitch_mm: float, sigma_mm: float, ceiling_hu: float | None = None) -> Scan:
    """The scan under a Gaussian, as floats on voxels of `pitch_mm` along its own axes."""
    across, down, through = (
        _bands(count, step, pitch_mm, sigma_mm) for count, step in zip(scan.size, scan.spacing, strict=True)
    )
    width, height, depth = (bands[-1][0].stop for bands in (across, down, through))
    planes, volume = torch.empty(scan.size[2], height, width), torch.empty(depth, height, width)
    for start in range(0, len(planes), SLICES_AT_ONCE):
        # With the rows first, each band is one product over all of these slices.
        slices = torch.from_numpy(scan.hu[start : start + SLICES_AT_ONCE].swapaxes(0, 1).astype(np.float32, "C"))
        if ceiling_hu is not None:
            slices.clamp_(max=ceiling_hu)
        lines = _apply(down, slices.flatten(1), torch.empty(height, slices[0].numel())).view(-1, slices.shape[2])
        regridded = _apply(across, lines.T, torch.empty(len(lines), width).T).T
        planes[start : start + SLICES_AT_ONCE] = regridded.view(height, -1, width).swapaxes(0, 1)
    _apply(through, planes.flatten(1), volume.flatten(1))
    affine = scan.affine @ np.diag([*(pitch_mm / scan.spacing), 1])
    return replace(scan, hu=volume.numpy(), affine=affine)


def _bands(count: int, step: float, pitch: float, sigma: float) -> list[Band]:
    """Weights from old samples to new ones. Thick slices get at least the blur that interpolation needs."""
    old, new = np.arange(count) * step, np.arange(int((count - 1) * step / pitch + 1e-3) + 1) * pitch
    weights = np.exp(-0.5 * ((new[:, None] - old) / max(sigma, 0.55 * step)) ** 2)
    weights[weights < 1e-4] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    bands = []
    for start in range(0, len(new), ROWS_AT_ONCE):
        rows = slice(start, min(start + ROWS_AT_ONCE, len(new)))
        used = np.flatnonzero(weights[rows].any(axis=0))
        columns = slice(used[0], used[-1] + 1)
        bands.append((rows, columns, torch.from_numpy(weights[rows, columns]).float()))
    return bands


def _apply(bands: list[Band], values: Tensor, out: Tensor) -> Tensor:
    """The whole matrix times `values`, without the zeros far from its diagonal."""
    for rows, columns, weights in bands:
        torch.mm(weights, values[columns], out=out[rows])
    return out
