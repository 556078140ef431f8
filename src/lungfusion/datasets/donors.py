"""Outlined lesions, lifted out of their lungs so that they can be implanted in others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from lungfusion.datasets.store import Store
from lungfusion.scans.lesion import Lesion, LesionType, ball_diameter, centroid, cropped, padded, volume_of
from lungfusion.scans.resampling import covering, grid_at, resample
from lungfusion.scans.scan import Array, Scan, Volume

TISSUE_HU = 40
LUNG_HU = -850
RIM_MM = 3.0
SMALLEST_MASS_DONOR_MM = 13.0  # smaller lesions have too few voxels to be enlarged
SOLID_SHARE = 0.4
SAMPLED_POINTS = 300


@dataclass(frozen=True, eq=False)
class Donor:
    tissue: Volume
    """The share of each voxel that is tissue and not lung, in the lesion and its rim. Calcium is above 1."""
    shares: Volume
    """The share of each voxel that lies within the outline."""
    type: LesionType | None

    @cached_property
    def centre(self) -> Array:
        return centroid(self.shares)

    @cached_property
    def diameter_mm(self) -> float:
        return ball_diameter(volume_of(self.shares))

    @cached_property
    def offsets(self) -> Array:
        """From the centre to points spread at random through the lesion."""
        random = np.random.default_rng(0)
        indices = random.choice(np.argwhere(self.shares.values >= self.shares.values.max() / 2), SAMPLED_POINTS)
        return self.shares.voxel_to_world(indices[:, ::-1] + random.uniform(-0.5, 0.5, indices.shape)) - self.centre


def nodule_donor(store: Store, row: int) -> Donor:
    """The lesion in this row of `store.lesions`, as it was outlined."""
    scan, lesion = _with_surroundings(store, row)
    return _lifted(scan, lesion.mask.values, lesion.type)


def mass_donor(store: Store, row: int, voxels_across: int | None = None) -> Donor:
    """The lesion, to be enlarged, and so with an outline that is drawn in to what can be seen of it.

    Outlines of tumours often take in a margin of plain lung, which would grow to centimetres.
    """
    scan, lesion = _with_surroundings(store, row)
    drawn, hu = lesion.mask.values, ndimage.gaussian_filter(scan.hu.astype(np.float32), 0.7 / scan.spacing[::-1])
    is_solid = (hu[drawn] > -400).mean() > SOLID_SHARE
    seen = drawn & (hu > min(-450 if is_solid else -740, np.median(hu[drawn])))
    pieces, _ = ndimage.label(seen)
    mask = pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax() if seen.any() else drawn
    mask = drawn & np.array([ndimage.binary_fill_holes(ndimage.binary_closing(plane) | plane) for plane in mask])
    donor = _lifted(scan, mask, "solid" if is_solid else None)
    if voxels_across is None:
        return donor
    pitch, (low, high) = donor.diameter_mm / voxels_across, donor.tissue.bounds()
    grid = grid_at((low + high) / 2, pitch * np.eye(3), list(np.ceil((high - low) / pitch).astype(int) + 3))
    return replace(donor, tissue=resample(donor.tissue, grid), shares=resample(donor.shares, grid))


def rounded(donor: Donor) -> Donor:
    """With a smooth surface, as of a mass that pushes the lung aside."""
    shares = ndimage.gaussian_filter(
        padded(donor.shares, 2).values, 0.11 * donor.diameter_mm / donor.shares.spacing[::-1]
    )
    level = np.quantile(shares, 1 - donor.shares.values.sum() / shares.size)
    smoothed = replace(padded(donor.shares, 2), values=np.clip(0.5 + 4 * (shares - level), 0, 1).astype(np.float32))
    return replace(donor, tissue=smoothed, shares=smoothed)


def mass_donor_rows(store: Store) -> Array:
    lesions = store.lesions
    return lesions.index[lesions.diameter_mm >= min(SMALLEST_MASS_DONOR_MM, lesions.diameter_mm.max())].to_numpy()


def _with_surroundings(store: Store, row: int) -> tuple[Scan, Lesion]:
    """A crop with room for the rim, and the lesion on that crop's grid."""
    lesion = store.lesion(row)
    scan = covering(store.scan(int(store.lesions.volume[row])), lesion.mask, RIM_MM)
    return scan, replace(lesion, mask=Volume(resample(lesion.mask, scan).values > 0.5, scan.affine))


def _lifted(scan: Scan, mask: Array, type: LesionType | None) -> Donor:
    distance = ndimage.distance_transform_edt(~mask, sampling=scan.spacing[::-1])
    lung_hu = np.clip(np.percentile(scan.hu, 20), LUNG_HU - 50, LUNG_HU + 100)
    tissue = (scan.hu - lung_hu) / (TISSUE_HU - lung_hu)
    # The wall and the vessels that it touched stay behind.
    neighbours = ndimage.binary_dilation((distance > 1.5) & (tissue > 0.7), iterations=2) & ~mask
    weights = np.clip(2 - 2 * distance / RIM_MM, 0, 1) * np.where(neighbours, 0.3 * (distance <= 1), 1)
    lifted = Volume((tissue * weights).astype(np.float32), scan.affine)
    return Donor(padded(cropped(lifted), 1), padded(cropped(Volume(mask.astype(np.float32), scan.affine)), 1), type)
