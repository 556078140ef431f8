"""Tell the air in the lungs from that in the room, the table and the bowel."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lungfusion.candidates.morphology import convex_hull, dilate, erode, touching_sides
from lungfusion.scans.scan import Array

PITCH_MM = 2.0
VOXEL_ML = PITCH_MM**3 / 1000
TISSUE_HU = -400
DENSE_LUNG_HU = (-700, -200)  # up to well below fat
CORE_HU = -780
FREE_AIR_HU = -940
GAS_QUARTILE_HU = (-990, -920)  # scanners differ this much in what they measure in gas
GAS_BELOW_LUNG_HU = 30
MIN_DENSE_CORE_ML = 4.0
MIN_GAS_ML = 1.0
MIN_POCKET_ML = 2.0
MIN_POCKET_CORE_ML = 0.1
LARGE_SHARE = 0.1  # of the largest lung
MIN_CORE_SHARE = 0.25
DOME_HEIGHT_MM = 60.0  # bowel lies up to this far above a lung's base
NECK_ABOVE_MIDDLE_MM = 150.0  # keeps the sinuses out


@dataclass(frozen=True)
class _Landmarks:
    """What the lung that is surely there says about the rest of the chest. Levels are slice indices."""

    base: float
    dome: float
    top: float
    neck: float
    footprint: Array
    gas_hu: float

    @classmethod
    def of(cls, lung: Array, interior_hu: Array) -> _Landmarks:
        below = np.cumsum(np.count_nonzero(lung, axis=(1, 2)))
        base, middle, top = np.searchsorted(below, below[-1] * np.array([0.02, 0.5, 0.95]))
        return cls(
            base=base,
            dome=base + DOME_HEIGHT_MM / PITCH_MM,
            top=top,
            neck=middle + NECK_ABOVE_MIDDLE_MM / PITCH_MM,
            footprint=convex_hull(lung.max(axis=0)),
            gas_hu=np.clip(np.percentile(interior_hu, 25) - GAS_BELOW_LUNG_HU, *GAS_QUARTILE_HU),
        )


def aerated_lung(hu: Array, body: Array) -> Array:
    """Lung that holds any air, on an upright grid of `PITCH_MM`; also where the field of view cuts it open."""
    air = hu <= TISSUE_HU
    # Slice by slice, so that the open airway does not lead the room's air into emphysema.
    room = dilate(touching_sides(hu < FREE_AIR_HU), 2, axes=(1, 2)) & touching_sides(air)
    lung = _lung_components((air | _dense_lung(hu)) & ~room, hu, body, room)
    if (dilate(lung, 1) & room).any():
        # Where the field of view cuts emphysema open, the room seems to reach far into the lung.
        before, behind = np.maximum.accumulate(body, axis=1), np.maximum.accumulate(body[:, ::-1], axis=1)[:, ::-1]
        labels, count = ndimage.label(lung | (air & before & behind))
        lung = (np.bincount(labels[lung], minlength=count + 1) > 0)[labels]
        room &= ~lung
    gas = _gas_cores(lung, hu)
    return _lung_components(lung & ~dilate(gas, 3), hu, body, room) if gas.any() else lung


def _dense_lung(hu: Array) -> Array:
    """Ground glass and partial collapse. The blurred edge of any air is as dense, but thin."""
    low, high = DENSE_LUNG_HU
    cores = erode((hu > low) & (hu < high), 2)
    labels, _ = ndimage.label(cores)
    cores[cores] = (np.bincount(labels[cores]) * VOXEL_ML >= MIN_DENSE_CORE_ML)[labels[cores]]
    return dilate(cores, 3) & (hu < high) if cores.any() else cores


def _lung_components(air: Array, hu: Array, body: Array, room: Array) -> Array:
    """The body of air with the most parenchyma, and each other one that could be lung beside it."""
    labels, count = ndimage.label(air)
    interior = erode(air, 2)
    voxels, in_trunk, core, parenchyma = (
        np.bincount(labels[where], minlength=count + 1)
        for where in (air, air & convex_hull(body.max(axis=0)), interior, interior & (hu > GAS_QUARTILE_HU[1]))
    )
    possible = np.flatnonzero(
        (in_trunk >= 0.8 * voxels) & (voxels * VOXEL_ML >= MIN_POCKET_ML) & (core * VOXEL_ML >= MIN_POCKET_CORE_ML)
    )
    if not len(possible):
        return np.zeros_like(air)
    surest = possible[parenchyma[possible].argmax()]
    lung = labels == surest
    chest = _Landmarks.of(lung, hu[lung & interior])
    boxes = ndimage.find_objects(labels) if len(possible) > 1 else []
    for label in possible[possible != surest]:
        box = tuple(slice(max(axis.start - 3, 0), axis.stop + 3) for axis in boxes[label - 1])
        part = labels[box] == label
        k, j, i = np.rint(np.argwhere(part).mean(axis=0)).astype(int) + [axis.start for axis in box]
        is_gas = np.percentile(hu[box][part & interior[box]], 25) < chest.gas_hu
        by_room = (dilate(room[box], 3) & part).any()
        if voxels[label] <= LARGE_SHARE * voxels[surest]:
            lowest = chest.dome if chest.footprint[j, i] else chest.base
            is_lung = lowest < k < chest.neck and not is_gas and not by_room
        elif by_room:
            # A lung that the field of view cuts, unless it is the skin's blurred edge or the air under a blanket.
            is_level = k < chest.top and chest.footprint[j].any()
            is_lung = is_level and core[label] > MIN_CORE_SHARE * voxels[label] and not is_gas
        else:
            is_lung = k > chest.dome or not is_gas  # higher up, gas is emphysema or a pneumothorax
        lung[box] |= part & is_lung
    return lung


def _gas_cores(lung: Array, hu: Array) -> Array:
    """Bowel gas under a thin diaphragm, like the trachea, joins the lung, but has a core of its own without tissue."""
    cores = erode(lung & (hu < CORE_HU), 1)
    labels, count = ndimage.label(cores)
    if not count:
        return cores
    gas_hu = np.clip(np.median(hu[lung]) - GAS_BELOW_LUNG_HU, GAS_QUARTILE_HU[0], FREE_AIR_HU)
    voxels, gas = (np.bincount(labels[where], minlength=count + 1) for where in (cores, cores & (hu < gas_hu)))
    # Dense lungs have no core, so the trachea's may be the largest.
    small = voxels < LARGE_SHARE * max(voxels.max(), np.count_nonzero(lung) / 4)
    cores[cores] = (small & (gas > 0.5 * voxels) & (voxels * VOXEL_ML > MIN_GAS_ML))[labels[cores]]
    return cores
