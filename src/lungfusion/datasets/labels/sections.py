"""Stack the flat sections in which DICOM gives an outline. It leaves out the empty ones, and often their spacing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lungfusion.datasets.labels.placing import uneven_positions
from lungfusion.errors import InputError
from lungfusion.scans.lesion import cropped
from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.scans.validation import check_size

SAME_PLANE_MM = 0.15
MAX_SPARSE_MM = 5.0 + SAME_PLANE_MM  # sections further apart belong to different lesions
OFF_STEP = 0.25


@dataclass(frozen=True, eq=False)
class Section:
    origin: Array
    """Of its first pixel."""
    pixels: Array
    """Boolean, by row and column, and not empty."""


def stacked(sections: Sequence[Section], steps: Array, scan: Scan, path: Path, stated_mm: float = 0.0) -> Volume:
    """`steps` lead to the next column and row, shape (3, 2). `stated_mm` is the file's spacing between sections."""
    normal = np.cross(*steps.T) / np.linalg.norm(np.cross(*steps.T))
    rises = normal @ scan.affine[:3, :3]
    axis = np.abs(rises / scan.spacing).argmax()
    is_parallel = np.abs(np.delete(rises / scan.spacing, axis)).max() < 1e-3
    # Along the scan's own axis, so that a gantry's tilt shears both alike.
    through = scan.affine[:3, axis] / rises[axis] if is_parallel else normal
    sections = _on_even_slices(sections, normal, scan)
    heights = np.array([section.origin @ normal for section in sections])
    step = _step(heights, stated_mm, abs(rises[axis]) if is_parallel else 0.0)
    if not step:
        raise InputError(f"{path}: its slices are not evenly spaced, nor on the scan's; save it on the scan's own grid")
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps, step * through, sections[0].origin])
    starts = np.rint(Volume(np.empty((0, 0, 0)), affine).world_to_voxel([each.origin for each in sections])).astype(int)
    low = starts.min(axis=0)
    size = (starts + [(*section.pixels.shape[::-1], 1) for section in sections]).max(axis=0) - low
    check_size(size.tolist(), str(path))
    values = np.zeros(size[::-1], bool)
    for (i, j, k), section in zip(starts - low, sections, strict=True):
        values[k, j : j + section.pixels.shape[0], i : i + section.pixels.shape[1]] |= section.pixels
    affine[:3, 3] += affine[:3, :3] @ low
    return cropped(Volume(values, affine)).upright()


def _step(heights: Array, stated_mm: float, scan_mm: float) -> float:
    """The first likely spacing that the sections keep to, or 0."""
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > SAME_PLANE_MM]
    least = gaps.min() if len(gaps) else scan_mm
    mean = gaps.sum() / np.rint(gaps / least).sum() if len(gaps) else 0.0  # positions are rounded
    likely = [
        scan_mm if abs(least - scan_mm) < SAME_PLANE_MM else 0.0,
        stated_mm,
        mean if len(gaps) > 1 and least <= MAX_SPARSE_MM else 0.0,
        scan_mm,
        mean if least <= MAX_SPARSE_MM else 0.0,
    ]
    for step in filter(None, likely):
        places = (heights - heights[0]) / step
        if np.abs(places - np.rint(places)).max() < OFF_STEP:
            return float(step)
    return 0.0


def _on_even_slices(sections: Sequence[Section], normal: Array, scan: Scan) -> Sequence[Section]:
    """Where the scan's images were unevenly spaced, each slice takes the sections of the image that is nearest."""
    positions = uneven_positions(scan)
    if positions is None:
        return sections
    shifts = np.linspace(positions[0], positions[-1], len(positions)) - positions
    on_image = (
        np.abs(np.array([[section.origin @ normal] for section in sections]) - positions @ normal) < SAME_PLANE_MM
    )
    if not on_image.any(axis=1).all():
        return sections
    return [replace(sections[row], origin=sections[row].origin + shifts[place]) for row, place in np.argwhere(on_image)]
