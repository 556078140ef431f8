"""Put outlines on a scan's own grid, by their place in the patient."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from lungfusion.datasets.labels.drawing import Structure
from lungfusion.errors import InputError
from lungfusion.scans.lesion import Lesion, ball_diameter, cropped, volume_of
from lungfusion.scans.resampling import covering, resample
from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.scans.slice_steps import POSITION_TOLERANCE_MM

MAX_LESIONS = 1000
ON_GRID_VOXELS = 0.1
MAX_LESION_MM = 125.0  # a litre
MAX_AERATED_MM = 50.0
AERATED_HU = -750


def lesions_of(structure: Structure, scan: Scan, path: Path) -> list[Lesion]:
    """Each connected piece is one."""
    if structure.mask is None:
        return []
    lesions = []
    for piece in pieces(structure.mask, path):
        mask = on_grid(piece, scan, path)
        if not structure.role.is_stated and _is_organ(mask, scan):
            raise InputError(
                f"{path}: its label {structure.number} is {volume_of(mask) / 1000:.0f} ml, and looks like a lung or "
                "another organ; move the file away, or give that label a role in structures.csv"
            )
        lesions.append(Lesion(mask, structure.role.type))
    return lesions


def pieces(mask: Volume, path: Path) -> list[Volume]:
    numbers, count = ndimage.label(mask.values, np.ones((3, 3, 3)))
    if count > MAX_LESIONS:
        raise InputError(f"{path}: a label has {count:,} separate pieces, over the limit of {MAX_LESIONS:,}; clean it")
    numbered = replace(mask, values=numbers)
    return [box_of(numbered, box, number) for number, box in enumerate(ndimage.find_objects(numbers), start=1)]


def box_of(labels: Volume, box: tuple[slice, ...], value: int) -> Volume:
    crop = labels.crop([axis.start for axis in box[::-1]], [axis.stop for axis in box[::-1]])
    return replace(crop, values=crop.values == value)


def on_grid(mask: Volume, scan: Scan, path: Path) -> Volume:
    """A mask from another grid keeps its volume, and at least one voxel."""
    corners, start = np.vstack([np.zeros(3), np.diag(mask.size)]), scan.first_voxel(mask)
    is_aligned = np.abs(scan.world_to_voxel(mask.voxel_to_world(corners)) - start - corners).max() < ON_GRID_VOXELS
    if is_aligned and (start >= 0).all() and (start + mask.size <= scan.size).all():
        return Volume(mask.values, scan.crop(start, start + mask.size).affine)
    require_within(scan, Lesion(mask).points, path)
    shares = resample(mask, covering(scan, mask, scan.spacing.max()))
    if not shares.values.any():
        raise InputError(f"{path}: a lesion lies just outside its scan; check that it was drawn on this scan")
    count = np.clip(round(volume_of(shares) / abs(np.linalg.det(scan.affine))), 1, np.count_nonzero(shares.values))
    fullest = np.zeros(shares.values.shape, bool)
    fullest.flat[np.argsort(-shares.values, axis=None, kind="stable")[:count]] = True
    return cropped(replace(shares, values=fullest))


def require_within(scan: Scan, points: Array, path: Path) -> None:
    if not scan.contains(points).all():
        mirrored = scan.contains(points * [-1, -1, 1]).all()
        remedy = "it would fit with RAS and LPS exchanged" if mirrored else "check that it was drawn on this scan"
        raise InputError(f"{path}: a lesion lies outside its scan; {remedy}")


def uneven_positions(scan: Scan) -> Array | None:
    """Where the image that is nearest to each slice lies, if the reader had to put the images on an even grid."""
    positions = np.array([frame.position for frame in scan.dicom_frames])
    if not len(positions):
        return None
    offsets = positions - np.linspace(positions[0], positions[-1], len(positions))
    return positions if np.linalg.norm(offsets, axis=1).max() > POSITION_TOLERANCE_MM + 1e-3 else None


def _is_organ(mask: Volume, scan: Scan) -> bool:
    diameter, start = ball_diameter(volume_of(mask)), scan.first_voxel(mask)
    if diameter <= MAX_AERATED_MM:
        return False
    return diameter > MAX_LESION_MM or np.median(scan.crop(start, start + mask.size).hu[mask.values]) < AERATED_HU
