"""Put an outliner to lesions whose outlines are known: real ones, and those implanted in other patients' lungs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lungfusion.candidates.lungs import find_lungs
from lungfusion.datasets.donors import Donor, mass_donor, mass_donor_rows, nodule_donor
from lungfusion.datasets.hosts import Host, Place
from lungfusion.datasets.implants import Implant, implant_in, mass_matrix
from lungfusion.datasets.store import Store
from lungfusion.detection.outliner import Outliner
from lungfusion.findings.outline import Outline
from lungfusion.scans.lesion import MASS_MM, Lesion, cropped, shared_voxels
from lungfusion.scans.resampling import covering, grid_at, resample
from lungfusion.scans.scan import Array, Scan, Volume

MASS_PLACES: tuple[Place, ...] = ("free", "wall", "hilum")
LARGEST_MASS_MM = 120.0
TRIES = 40
THICK_MM = 5.0
TRIM_VOXELS = (3, 2, 1)
SURROUNDINGS_MM = 40.0


@dataclass(frozen=True, eq=False)
class Trial:
    """A known lesion, the part of the scan around it, and the outlines that met it."""

    name: str
    scan: Scan
    lesion: Lesion
    outlines: list[Outline]

    @property
    def dice(self) -> float:
        return dice(self.outlines[0].mask, self.lesion.mask) if self.outlines else 0.0

    @property
    def error_mm(self) -> float:
        return abs((self.outlines[0].diameter_mm if self.outlines else 0) - self.lesion.diameter_mm)


def dice(drawn: Volume, known: Volume) -> float:
    return 2 * shared_voxels(drawn, known) / int(drawn.values.sum() + known.values.sum())


def mass_trial(name: str, scan: Scan, lesion: Lesion, masses: list[Outline]) -> Trial:
    near = covering(scan, lesion.mask, SURROUNDINGS_MM / 2)
    met = [mass for mass in masses if shared_voxels(mass.mask, lesion.mask)]
    return Trial(name, replace(near, hu=near.hu.copy()), lesion, met)


def implanted_masses(
    outliner: Outliner, store: Store, host: Host, count: int, random: np.random.RandomState
) -> Iterator[Trial]:
    """At each of `MASS_PLACES` in turn, on the scan's own voxels. The whole chest is searched for each."""
    rows = mass_donor_rows(store)
    chances = store.lesions.diameter_mm[rows].to_numpy() ** 2
    for place in (MASS_PLACES * count)[:count]:
        for _ in range(TRIES):
            donor = mass_donor(store, random.choice(rows, p=chances / chances.sum()))
            implant = _mass_implant(donor, host.site(place, random), random)
            if donor.type != "solid" or implant.room(host) < 0.4 or implant.diameter_mm(host) < MASS_MM + 1:
                continue
            scan = replace(host.pyramid.scan, hu=host.pyramid.scan.hu.copy())
            lesion = _implanted(scan, implant, host)
            if lesion and MASS_MM <= lesion.diameter_mm <= LARGEST_MASS_MM:
                yield mass_trial(place, scan, lesion, outliner.find_masses(scan, find_lungs(scan)))
                break


def _mass_implant(donor: Donor, at: Array, random: np.random.RandomState) -> Implant:
    """A donor keeps its own texture unless it grows to over twice its size, which would blur that."""
    diameter = np.exp(random.uniform(np.log(MASS_MM), np.log(1.25 * LARGEST_MASS_MM)))
    fill_hu = random.uniform(20, 60) if diameter > 2 * donor.diameter_mm else None
    return Implant(donor, at, mass_matrix(donor, diameter, random), fill_hu=fill_hu)


def implanted_nodule(
    outliner: Outliner, store: Store, row: int, host: Host, random: np.random.RandomState
) -> Trial | None:
    """The donor in this row of `store.lesions`, at its own size, somewhere in the lung."""
    at = host.site("free", random)
    scan = host.pyramid.scan.around(at, SURROUNDINGS_MM)
    scan = replace(scan, hu=scan.hu.copy())
    lesion = _implanted(scan, Implant(nodule_donor(store, row), at, np.eye(3)), host)
    return Trial("implanted", scan, lesion, outliner.outline(scan, lesion.centre)) if lesion else None


def _implanted(scan: Scan, implant: Implant, host: Host) -> Lesion | None:
    shares = implant_in(scan, implant, host)
    mask = replace(shares, values=shares.values >= 0.5)
    return Lesion(cropped(mask), implant.donor.type) if mask.values.any() else None


def rim_point(lesion: Lesion, random: np.random.RandomState) -> Array:
    """One of the outermost tenth of its voxels."""
    distances = np.linalg.norm(lesion.points - lesion.centre, axis=1)
    return lesion.points[random.choice(np.flatnonzero(distances >= np.quantile(distances, 0.9)))]


def trimmed(scan: Scan, lesion: Lesion) -> Scan:
    """Without a few voxels at its borders, as far as the lesion does not lie in them."""
    first = scan.first_voxel(lesion.mask)
    start = np.clip(first - 1, 0, TRIM_VOXELS)
    return scan.crop(start, scan.size - np.clip(scan.size - first - lesion.mask.size - 1, 0, TRIM_VOXELS))


def thickened(scan: Scan) -> Scan:
    """As if it had been reconstructed in slices of about `THICK_MM`."""
    merged = max(round(THICK_MM / scan.spacing[2]), 1)
    size = [*scan.size[:2], max(scan.size[2] // merged, 1)]
    middle = scan.voxel_to_world((np.multiply(size, [1, 1, merged]) - 1) / 2)
    thick = resample(scan, grid_at(middle, scan.affine[:3, :3] * [1, 1, merged], size), extend=True)
    return Scan(np.rint(thick.values).astype(np.int16), thick.affine)
