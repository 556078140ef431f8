"""Implant a donor's lesion in a host's lung, on any grid, together with its outline.

`scans.insertion` pastes a nodule over whatever is there. An implant fills only the air, and ends at
the lung's wall as a tumour does, so it can be of any size.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from lungfusion.datasets.donors import LUNG_HU, TISSUE_HU, Donor
from lungfusion.datasets.hosts import Host
from lungfusion.scans.resampling import along, covering, moved, resample
from lungfusion.scans.scan import Array, Scan, Volume

PLEURA_MM = 6.0  # air this far outside the lung mask is still lung
BONE_HU = 150
CROSSING_MM = 10.0  # past the midline, so that a mass stays out of the other lung


@dataclass(frozen=True, eq=False)
class Implant:
    donor: Donor
    at: Array
    matrix: Array
    """Turns and scales offsets from the donor's centre."""
    fade: float = 1.0
    """Below 1, it thins the lesion towards ground glass."""
    fill_hu: float | None = None
    """Makes the whole outline solid, and hides the vessels in it, as in most masses."""
    core: tuple[float, float] | None = None
    """The relative size and the HU of a cavity, of necrosis, or of a solid part."""
    invasion_mm: float = 0.0
    """How far a filled lesion grows beyond the lung."""
    pleura_hu: float = TISSUE_HU
    """The density of what the lesion meets. Below that of tissue, a line of fat stays between them."""

    def points(self, host: Host) -> Array:
        """Those of the donor's sampled points that find room."""
        points = self.at + self.donor.offsets @ self.matrix.T
        on_its_side = (points[:, 0] - host.midline) * np.sign(self.at[0] - host.midline) > -CROSSING_MM
        return points[(host.depth_at(points) > -self.invasion_mm - 1) & on_its_side]

    def room(self, host: Host) -> float:
        """Roughly the share of the donor that finds room."""
        return len(self.points(host)) / len(self.donor.offsets)

    def diameter_mm(self, host: Host) -> float:
        """An estimate, of the part that finds room."""
        return float(self.donor.diameter_mm * np.cbrt(self.room(host) * abs(np.linalg.det(self.matrix))))


def mass_matrix(donor: Donor, diameter_mm: float, random: np.random.RandomState) -> Array:
    """Any turn and mirror, some stretch, and the scale that gives the donor this diameter."""
    stretch = np.exp(random.uniform(-0.2, 0.2, 3)) * random.choice([-1, 1], 3)
    scale = diameter_mm / donor.diameter_mm / np.cbrt(abs(stretch.prod()))
    return Rotation.from_quat(random.normal(size=4)).as_matrix() * stretch * scale


def implant_in(scan: Scan, implant: Implant, host: Host, depth: Volume | None = None) -> Volume:
    """Change `scan`, and return the share of each voxel of a crop of it that the lesion takes.

    `scan` is the host's, a crop of it, or a warped copy that comes with its `depth` on the same grid.
    """
    donor = implant.donor

    def placed(volume: Volume, size: float = 1.0) -> Volume:
        return moved(volume, donor.centre, implant.at, size * implant.matrix)

    region = covering(scan, placed(donor.tissue))
    tissue, shares = (resample(placed(volume), region).values for volume in (donor.tissue, donor.shares))
    depth = covering(depth, placed(donor.tissue)) if depth else resample(host.depth, region, extend=True, average=False)
    depth_mm, side = depth.values, np.sign(implant.at[0] - host.midline)
    on_its_side = np.clip(along(region, [side, 0, 0], side * host.midline - CROSSING_MM) / 4, 0, 1)
    tissue, shares = tissue * on_its_side, shares * on_its_side
    hu = region.hu.astype(np.float32)
    air = np.clip((implant.pleura_hu - hu) / (implant.pleura_hu - LUNG_HU), 0, 1.15) * (depth_mm > -PLEURA_MM)
    solid = np.clip((depth_mm + implant.invasion_mm - (2 if implant.fill_hu is None else 0)) / 2, 0, 1)
    if implant.fill_hu is not None:
        # Enlarging blurs the donor's edge, and a mass's is sharp.
        blur = max(1.0, float(placed(donor.shares).spacing.mean() / region.spacing.mean()))
        shares = np.clip(0.5 + 1.3 * blur * (shares - 0.5), 0, 1)
        tissue = np.maximum(shares, np.minimum(tissue, 1) * (1 - shares) * implant.fade)
        solid *= (depth_mm > 0) | (hu < BONE_HU)
        hu += tissue * air * (TISSUE_HU - LUNG_HU)
        hu += shares**2 * solid * (implant.fill_hu - hu)
    else:
        hu += implant.fade * tissue * air * (TISSUE_HU - LUNG_HU)
    if implant.core:
        size, core_hu = implant.core
        core = resample(placed(donor.shares, size), region).values * shares
        hu += core * np.clip(depth_mm / 3 - 1, 0, 1) * (core_hu - hu)
    region.hu[...] = hu
    return Volume(shares * np.maximum(solid, np.minimum(1.3 * air, 1)), region.affine)
