"""Operations on boolean volumes, indexed [k, j, i]. Steps are voxels."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from lungfusion.scans.scan import Array

IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def dilate(mask: Array, steps: int, axes: tuple[int, ...] = (0, 1, 2)) -> Array:
    """By one voxel a step along each axis; several times faster than SciPy's general dilation."""
    for _ in range(steps):
        before, mask = mask, mask.copy()
        for axis in axes:
            grown, source = mask.swapaxes(0, axis), before.swapaxes(0, axis)
            grown[1:] |= source[:-1]
            grown[:-1] |= source[1:]
    return mask


def erode(mask: Array, steps: int, axes: tuple[int, ...] = (0, 1, 2)) -> Array:
    """The faces of the volume do not erode, since anatomy goes on beyond them."""
    return ~dilate(~mask, steps, axes)


def largest_component(mask: Array) -> Array:
    labels, _ = ndimage.label(mask)
    return labels == 1 + np.bincount(labels[mask], minlength=2)[1:].argmax()


def touching_sides(mask: Array) -> Array:
    """What reaches the edge of its own slice."""
    labels, count = ndimage.label(mask, IN_PLANE)
    touching = np.zeros(count + 1, bool)
    touching[labels[:, [0, -1]]] = touching[labels[:, :, [0, -1]]] = True
    return touching[labels] & mask


def fill_holes(mask: Array, max_voxels: float) -> Array:
    """Slice by slice."""
    labels, _ = ndimage.label(~mask, IN_PLANE)
    return mask | (np.bincount(labels.ravel()) <= max_voxels)[labels]


def convex_hull(plane: Array) -> Array:
    outline = np.argwhere(plane & ~ndimage.binary_erosion(plane))
    if len(outline) < 4:
        return plane
    edges = ConvexHull(outline, qhull_options="QJ").equations
    return (np.moveaxis(np.indices(plane.shape), 0, -1) @ edges[:, :2].T + edges[:, 2] < 0.5).all(axis=-1)
