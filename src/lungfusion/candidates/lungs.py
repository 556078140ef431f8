"""Find the lungs by their density."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from lungfusion.candidates.aeration import PITCH_MM, TISSUE_HU, VOXEL_ML, aerated_lung
from lungfusion.candidates.morphology import dilate, erode, fill_holes, largest_component
from lungfusion.candidates.sides import body_midline, dividing_column
from lungfusion.errors import InputError
from lungfusion.scans.lesion import bounding_box
from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.scans.smoothing import smooth

GAS_HU = -970
MIN_LUNG_ML = 150
MIN_PARENCHYMA_SHARE = 0.1  # bowel gas is nothing but air, and even emphysema is not
CLOSING_STEPS = 3
DENT_RADIUS_MM = 18.0  # a ball this large cannot follow the dent that a 30 mm nodule makes in the wall
MAX_HOLE_MM2 = 900  # holds a 30 mm nodule, and leaves the heart out
CUT_MM2 = 800  # of lung on a face of the scan; less is the tip of an apex or a recess
FACES = {"top": (0, -1), "bottom": (0, 0), "front": (1, 0), "back": (1, -1), "right": (2, 0), "left": (2, -1)}
MAX_EXTENT_MM = 450
MIN_HEIGHT_TO_WIDTH = 0.42  # of whole lungs


class NoLungsError(InputError):
    pass


@dataclass(frozen=True)
class Lungs:
    """Boolean volumes on a 2 mm grid."""

    mask: Volume
    """Both lungs with their vessels and nodules."""

    last_right_column: float | None
    """The index i in `mask` up to which a point is on the patient's right, if the scan shows it."""

    cut_faces: tuple[str, ...] = ()
    """The faces of the scan past which the lungs go on."""

    @cached_property
    def search(self) -> Volume:
        """Where a nodule's centre may lie: the lungs, the dents in their walls and a margin."""
        mask = self.mask.values
        # One lung at a time, or the mediastinum and the spine would count as dents between the two.
        right = np.arange(mask.shape[2]) <= (self.last_right_column or 0)
        return replace(self.mask, values=dilate(mask | _with_dents(mask & right) | _with_dents(mask & ~right), 2))

    @property
    def volume_ml(self) -> float:
        return float(np.count_nonzero(self.mask.values) * VOXEL_ML)

    def shares(self) -> dict[str, float]:
        """Of the aerated volume on each side, if the scan shows the sides."""
        if self.last_right_column is None:
            return {}
        columns = np.count_nonzero(self.mask.values, axis=(0, 1))
        right = float(columns[np.arange(len(columns)) <= self.last_right_column].sum() / columns.sum())
        return {"right": right, "left": 1 - right}

    def sides(self, points: Array) -> Array:
        """The patient's "left" or "right"; "unknown" if the scan shows neither two lungs nor both flanks."""
        if self.last_right_column is None:
            return np.full(len(points), "unknown")
        return np.where(self.mask.world_to_voxel(points)[:, 0] > self.last_right_column, "left", "right")


def look_up(mask: Volume, points: Array) -> Array:
    """The mask's value at each point, and False outside it."""
    indices = np.rint(mask.world_to_voxel(points)).astype(int)
    within = ((indices >= 0) & (indices < mask.size)).all(axis=-1)
    i, j, k = np.clip(indices, 0, mask.size - 1).T
    return mask.values[k, j, i] & within


def find_lungs(scan: Scan, name: object = "scan") -> Lungs:
    """`name` is for the error that a scan without lungs gets."""
    coarse = smooth(scan, pitch_mm=PITCH_MM, sigma_mm=1.0, ceiling_hu=100)
    body = largest_component(erode(coarse.hu > TISSUE_HU, 1, axes=(1, 2)))
    aerated = aerated_lung(coarse.hu, body)
    interior = coarse.hu[erode(aerated, 2)]
    too_small = np.count_nonzero(aerated) * VOXEL_ML < MIN_LUNG_ML
    if too_small or (interior > GAS_HU).sum() <= MIN_PARENCHYMA_SHARE * len(interior):
        raise NoLungsError(f"{name}: shows no lungs; give a chest CT in Hounsfield units, or the candidates to score")
    first, last = bounding_box(aerated)
    margin = int(DENT_RADIUS_MM / PITCH_MM) + 3
    start = np.maximum(first - margin, 0)
    grid = Volume(aerated, coarse.affine).crop(start, last + 1 + margin)
    closed = erode(dilate(grid.values, CLOSING_STEPS), CLOSING_STEPS)
    mask = replace(grid, values=fill_holes(closed, MAX_HOLE_MM2 / PITCH_MM**2))
    midline = body_midline(body)
    cut = tuple(face for face, (axis, end) in FACES.items() if aerated.take(end, axis).sum() * PITCH_MM**2 > CUT_MM2)
    lungs = Lungs(mask, dividing_column(mask, None if midline is None else midline - start[0]), cut)
    if scan.geometry != "trusted":
        _require_plausible(lungs, (last - first + 1) * PITCH_MM, name)
    return lungs


def _require_plausible(lungs: Lungs, extent_mm: Array, name: object) -> None:
    """A volume file's spacing may have been lost on its way from DICOM."""
    width, _, height = extent_mm
    is_flat = height < MIN_HEIGHT_TO_WIDTH * width and not {"top", "bottom"} & {*lungs.cut_faces}
    if extent_mm.max() > MAX_EXTENT_MM or is_flat:
        raise InputError(
            f"{name}: its lungs would be {width:.0f} mm wide and {height:.0f} mm high, so its spacing is lost or "
            "wrong; convert it from DICOM again, with its geometry"
        )


def _with_dents(mask: Array) -> Array:
    """A closing with a large ball, on every second voxel."""
    sparse = mask[::2, ::2, ::2]
    if not sparse.any():
        return mask
    first, last = bounding_box(sparse)
    box = tuple(map(slice, first[::-1], last[::-1] + 1, strict=False))
    # With room for the ball on every side, or the chest wall would be a dent wherever the scan ends near a lung.
    pad = int(DENT_RADIUS_MM / (2 * PITCH_MM)) + 1
    reached = ndimage.distance_transform_edt(~np.pad(sparse[box], pad), sampling=2 * PITCH_MM) <= DENT_RADIUS_MM
    depth = ndimage.distance_transform_edt(reached, sampling=2 * PITCH_MM)
    closed = np.zeros_like(sparse)
    closed[box] = depth[pad:-pad, pad:-pad, pad:-pad] > DENT_RADIUS_MM
    return closed[np.ix_(*(np.arange(length) // 2 for length in mask.shape))]
