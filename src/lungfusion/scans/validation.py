"""Refuse what is too large, is not a volume or is not in Hounsfield units."""

import math
from collections.abc import Sequence

import numpy as np

from lungfusion.errors import InputError
from lungfusion.scans.scan import AIR_HU, Array

MAX_VOXELS = 1 << 30  # 1,024 slices of 1,024 x 1,024
MAX_EXTENT_MM = 2500
SPACING_MM = (0.05, 20.0)


def check_size(size: Sequence[int], name: str) -> None:
    """To be called on the header, before any voxel is read."""
    if len(size) < 3 or math.prod(size[3:]) != 1 or min(size) < 1:
        shape = " x ".join(map(str, size))
        raise InputError(f"{name}: has shape {shape}, not that of a 3D volume; give one whole CT volume")
    if math.prod(size) > MAX_VOXELS:
        raise InputError(f"{name}: claims {math.prod(size):,} voxels, over the limit of {MAX_VOXELS:,}; crop the scan")


def check_geometry(affine: Array, size: Array, name: str) -> None:
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= 0.3 * spacing.prod():
        raise InputError(f"{name}: its axes do not span a volume; export the scan again with its geometry")
    if spacing.min() < SPACING_MM[0] or spacing.max() > SPACING_MM[1] or (spacing * size).max() > MAX_EXTENT_MM:
        steps = " x ".join(f"{step:.4g}" for step in spacing)
        raise InputError(f"{name}: voxels of {steps} mm are not those of a chest CT; correct the spacing or its unit")


def check_hounsfield(values: Array, name: str) -> None:
    low, high = values.min(), values.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        raise InputError(f"{name}: holds NaN or infinite values; replace them with air ({AIR_HU} HU)")
    sample = values.reshape(-1)[:: max(1, values.size // 200_000) | 1]
    # Water sits near 1,000 once an offset is added, where real CT has only a little dense bone.
    dense, soft = ((sample > 850) & (sample < 1200)).mean(), ((sample > -150) & (sample < 200)).mean()
    if dense > 0.1 and not ((sample > AIR_HU + 60) & (sample < -300)).mean() > 0.001 and soft + dense > 0.15:
        raise InputError(f"{name}: values look like Hounsfield units offset by about 1024; apply the rescale intercept")
    if low > -30 or float(high) - float(low) < 100:
        raise InputError(
            f"{name}: values run from {low:.4g} to {high:.4g}, so this is not CT in Hounsfield units (air is "
            f"{AIR_HU}); it may be MR, a mask or rescaled; give the original CT"
        )


def to_hounsfield(values: Array) -> Array:
    """Whole HU in 16 bits. Padding, which lies below air, becomes air. Such `values` may be changed in place."""
    if values.dtype == np.int16 and values.flags.writeable:
        return np.maximum(values, np.int16(AIR_HU), out=values)
    values = np.rint(values) if values.dtype.kind == "f" else values.astype(np.int32)
    return np.clip(values, AIR_HU, np.iinfo(np.int16).max).astype(np.int16, copy=False)
