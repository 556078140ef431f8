"""From LIDC readers' contours and ratings to one outline and type for each nodule."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lungfusion.datasets.labels.placing import uneven_positions
from lungfusion.datasets.lidc_xml import Contour, Mark
from lungfusion.scans.lesion import Lesion, LesionType, cropped
from lungfusion.scans.scan import Array, Scan, Volume

NO_CALCIFICATION = 6


def texture_type(texture: float) -> LesionType:
    """The thirds of LIDC's scale, which runs from 1 for non-solid to 5 for solid."""
    return "ground_glass" if texture < 7 / 3 else "part_solid" if texture <= 11 / 3 else "solid"


def consensus_lesion(marks: Sequence[Mark], scan: Scan, origin: Array, steps: Array) -> Lesion | None:
    """The voxels of `scan` that at least half of these marks of one nodule enclose, if there are any.

    `origin` and `steps` place the pixels of the series that the readers saw; `scan` may be a crop of it.
    """
    positions = uneven_positions(scan)

    def heights(contour: Contour) -> Array:
        """An image of an unevenly spaced series may stand for several of the scan's slices."""
        if positions is None:
            return np.array([contour.z])
        distances = np.abs(positions[:, 2] - contour.z)
        return np.linspace(positions[0, 2], positions[-1, 2], len(positions))[distances == distances.min()]

    def voxels(contour: Contour) -> Array:
        flat, levels = origin + _pixels(contour) @ steps.T, heights(contour)
        points = np.tile(flat, (len(levels), 1))
        points[:, 2] = np.repeat(levels, len(flat))
        indices = np.rint(scan.world_to_voxel(points)).astype(int)
        indices = indices[((indices >= 0) & (indices < scan.size)).all(axis=1)]
        return np.ravel_multi_index(tuple(indices.T[::-1]), scan.hu.shape)

    def enclosed(mark: Mark, *, included: bool) -> Array:
        found = [voxels(contour) for contour in mark.contours if contour.included == included]
        return np.concatenate([np.empty(0, int), *found])

    drawn = [np.setdiff1d(enclosed(mark, included=True), enclosed(mark, included=False)) for mark in marks]
    places, votes = np.unique(np.concatenate(drawn), return_counts=True)
    if not (agreed := places[2 * votes >= len(marks)]).size:
        return None
    mask = np.zeros(scan.hu.shape, bool)
    mask.flat[agreed] = True
    box = cropped(Volume(mask, scan.affine))
    return Lesion(replace(box, values=box.values.copy()), _rated_type(marks))


def _rated_type(marks: Sequence[Mark]) -> LesionType | None:
    calcified = [mark.calcification != NO_CALCIFICATION for mark in marks if mark.calcification]
    if 2 * sum(calcified) > len(calcified):
        return "calcified"
    textures = [mark.texture for mark in marks if mark.texture]
    return texture_type(float(np.mean(textures))) if textures else None


def _pixels(contour: Contour) -> Array:
    """Columns and rows. A contour runs just outside the nodule, so its own pixels belong to a hole but not to that."""
    corners = np.array(contour.pixels)
    low, high = np.floor(corners.min(axis=0)), corners.max(axis=0)
    columns, rows = np.arange(low[0], high[0] + 1), np.arange(low[1], high[1] + 1)
    within, on_contour = np.zeros((2, len(rows), len(columns)), bool)
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        for row in np.flatnonzero((rows >= min(y0, y1)) & (rows < max(y0, y1))):
            within[row] ^= columns < x0 + (rows[row] - y0) * (x1 - x0) / (y1 - y0)
    on_contour[tuple((corners - low).astype(int).T[::-1])] = True
    return np.argwhere(within & ~on_contour if contour.included else within | on_contour)[:, ::-1] + low
