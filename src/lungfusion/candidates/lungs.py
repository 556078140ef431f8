"""Find the lungs by their density."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from lungfusion.errors import InputError
from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.scans.smoothing import smooth

PITCH_MM = 2.0
TISSUE_HU = -400
FREE_AIR_HU = -940
CORE_HU = -780
MIN_GAS_MM3 = 1000
GAS_HU = -970
MIN_LUNG_ML = 150
MIN_PARENCHYMA_SHARE = 0.1  # bowel gas is nothing but air, and even emphysema is not
MIN_VALLEY_DEPTH = 0.15
CLOSING_STEPS = 3
DENT_RADIUS_MM = 18.0  # a ball this large cannot follow the dent that a 30 mm nodule makes in the wall
MAX_HOLE_MM2 = 900  # holds a 30 mm nodule, and leaves the heart out
IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True)
class Lungs:
    """Boolean volumes on a 2 mm grid."""

    mask: Volume
    """Both lungs with their vessels and nodules."""

    @cached_property
    def search(self) -> Volume:
        """Where a nodule's centre may lie: the lungs, the dents in their walls and a margin."""
        return replace(self.mask, values=_grown(self.mask.values | _with_dents(self.mask.values), 2))

    def sides(self, points: Array) -> Array:
        """The patient's "left" or "right", by the emptiest sagittal plane; "unknown" unless it parts two lungs."""
        profile = ndimage.uniform_filter1d(self.mask.values.sum(axis=(0, 1)).astype(float), 5)
        lower_crest = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1])
        valley = (lower_crest - profile).argmax()
        if lower_crest[valley] - profile[valley] < MIN_VALLEY_DEPTH * profile.max():
            return np.full(len(points), "unknown")
        return np.where(self.mask.world_to_voxel(points)[:, 0] > valley, "left", "right")


def look_up(mask: Volume, points: Array) -> Array:
    """The mask's value at each point, and False outside it."""
    indices = np.rint(mask.world_to_voxel(points)).astype(int)
    within = ((indices >= 0) & (indices < mask.size)).all(axis=-1)
    i, j, k = np.clip(indices, 0, mask.size - 1).T
    return mask.values[k, j, i] & within


def find_lungs(scan: Scan, name: object = "scan") -> Lungs:
    """`name` is for the error that a scan without lungs gets."""
    coarse = smooth(scan, pitch_mm=PITCH_MM, sigma_mm=1.0, ceiling_hu=100)
    aerated = _without_gas(_aerated(coarse.hu), coarse.hu)
    interior = coarse.hu[~_grown(~aerated, 2)]
    too_small = aerated.sum() * PITCH_MM**3 / 1000 < MIN_LUNG_ML
    if too_small or (interior > GAS_HU).sum() <= MIN_PARENCHYMA_SHARE * len(interior):
        raise InputError(f"{name}: shows no lungs; give a chest CT in Hounsfield units, or the candidates to score")
    box = ndimage.find_objects(aerated.astype(np.uint8))[0]
    margin = int(DENT_RADIUS_MM / PITCH_MM) + 3
    start, stop = [axis.start - margin for axis in box[::-1]], [axis.stop + margin for axis in box[::-1]]
    grid = Volume(aerated, coarse.affine).crop(start, stop)
    closed = ~_grown(~_grown(grid.values, CLOSING_STEPS), CLOSING_STEPS)
    return Lungs(replace(grid, values=_fill_small_holes(closed)))


def _aerated(hu: Array) -> Array:
    """The large bodies of air inside the patient, also where the field of view cuts them open."""
    tissue = hu > TISSUE_HU
    body = _largest(ndimage.binary_erosion(tissue, IN_PLANE))
    # Slice by slice, so that the open airway does not lead the room's air into emphysema.
    room = ndimage.binary_dilation(_touching_sides(hu < FREE_AIR_HU), IN_PLANE, iterations=2)
    open_air = _touching_sides(~tissue)
    labels, count = ndimage.label(~tissue & ~(room & open_air))
    voxels = np.bincount(labels.ravel(), minlength=count + 1)
    within_body = np.bincount(labels[:, _convex_hull(body.max(axis=0))].ravel(), minlength=count + 1)
    voxels[0] = 0
    voxels[within_body < 0.8 * voxels] = 0
    return (voxels > 0.1 * voxels.max())[labels]


def _without_gas(aerated: Array, hu: Array) -> Array:
    """Bowel gas under a thin diaphragm, like the trachea, joins the lung, but has a core of its own without tissue."""
    cores, count = ndimage.label(~_grown(~(aerated & (hu < CORE_HU)), 1))
    voxels, gas = (
        np.bincount(cores[where], minlength=count + 1) for where in (cores > 0, (cores > 0) & (hu < FREE_AIR_HU))
    )
    is_gas = (voxels < 0.1 * voxels.max()) & (gas > 0.5 * voxels) & (voxels * PITCH_MM**3 > MIN_GAS_MM3)
    if not is_gas.any():
        return aerated
    labels, _ = ndimage.label(aerated & ~_grown(is_gas[cores], 3))
    voxels = np.bincount(labels[labels > 0], minlength=1)
    return (voxels > 0.1 * voxels.max())[labels]


def _largest(mask: Array) -> Array:
    labels, _ = ndimage.label(mask)
    return mask & (labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())


def _touching_sides(mask: Array) -> Array:
    labels, count = ndimage.label(mask, IN_PLANE)
    touching = np.zeros(count + 1, bool)
    touching[labels[:, [0, -1]]] = touching[labels[:, :, [0, -1]]] = True
    return touching[labels] & mask


def _convex_hull(plane: Array) -> Array:
    outline = np.argwhere(plane & ~ndimage.binary_erosion(plane))
    if len(outline) < 4:
        return plane
    edges = ConvexHull(outline, qhull_options="QJ").equations
    return (np.moveaxis(np.indices(plane.shape), 0, -1) @ edges[:, :2].T + edges[:, 2] < 0.5).all(axis=-1)


def _grown(mask: Array, steps: int) -> Array:
    """Dilation by one voxel a step along each axis; several times faster than SciPy's general one."""
    for _ in range(steps):
        before, mask = mask, mask.copy()
        for axis in range(3):
            grown, source = mask.swapaxes(0, axis), before.swapaxes(0, axis)
            grown[1:] |= source[:-1]
            grown[:-1] |= source[1:]
    return mask


def _with_dents(mask: Array) -> Array:
    """A closing with a large ball, on every second voxel."""
    reached = ndimage.distance_transform_edt(~mask[::2, ::2, ::2], sampling=2 * PITCH_MM) <= DENT_RADIUS_MM
    closed = ndimage.distance_transform_edt(reached, sampling=2 * PITCH_MM) > DENT_RADIUS_MM
    return closed[np.ix_(*(np.arange(length) // 2 for length in mask.shape))]


def _fill_small_holes(mask: Array) -> Array:
    labels, _ = ndimage.label(~mask, IN_PLANE)
    return mask | (np.bincount(labels.ravel()) * PITCH_MM**2 <= MAX_HOLE_MM2)[labels]
