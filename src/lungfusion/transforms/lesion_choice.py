"""Choose what a patch for lesion_seg holds. Donors and hosts both come from one part of a split."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
from monai.transforms import Randomizable, Transform

from lungfusion.datasets.donors import Donor, mass_donor, mass_donor_rows, nodule_donor, rounded
from lungfusion.datasets.hosts import Host, Place
from lungfusion.datasets.implants import Implant, mass_matrix
from lungfusion.datasets.store import Store
from lungfusion.errors import unknown_name
from lungfusion.scans.lesion import LESION_TYPES, MASS_MM, SUBSOLID, LesionType
from lungfusion.scans.scan import Array
from lungfusion.transforms.augmentation import random_turns
from lungfusion.transforms.patch import Patch

SHARES = ("real", "nodule", "mass", "neighbours")
MASS_PLACES: dict[Place, float] = {"free": 0.35, "wall": 0.3, "hilum": 0.35}
NODULE_PLACES: dict[Place, float] = {"free": 0.35, "wall": 0.3, "vessel": 0.3, "hilum": 0.05}
CACHED_DONORS = 2000
MASS_DONOR_VOXELS = 22
SMALLEST_MM = 3.5
SUBSOLID_WEIGHT = 2.5
LEAST_ROOM = (0.2, 0.6)  # an implant that the wall clips to less is drawn again


class RandChooseLesion(Randomizable, Transform):
    """Give a patch a `real` lesion in its own surroundings, an implanted `nodule` or `mass`, or else nothing.

    `shares` says how often, and how many of the implants get `neighbours`, which are not to be outlined.
    A mass's diameter is drawn from `mass_mm`, before the lung's wall clips it.
    """

    def __init__(self, store: Store, shares: Mapping[str, float], mass_mm: tuple[float, float]) -> None:
        if unknown := sorted(shares.keys() - set(SHARES)):
            raise unknown_name("share", unknown[0], SHARES)
        self.real, self.nodule, self.mass, self.neighbours = (shares.get(name, 0.0) for name in SHARES)
        self.mass_mm = mass_mm
        self._store, lesions = store, store.lesions
        self._real = lesions[lesions.volume.isin(store.volumes.index[store.volumes.kind != "donor"])]
        nodules = lesions[lesions.diameter_mm <= MASS_MM]
        # Rated lesions are LIDC's, whose way of outlining is the one to learn.
        self._nodules = next((rows for rows in (nodules[nodules.type >= 0], nodules) if len(rows)), lesions)
        self._masses = lesions.loc[mass_donor_rows(store)]
        self._nodule_donor = lru_cache(CACHED_DONORS)(lambda row: nodule_donor(store, row))
        self._mass_donor = lru_cache(CACHED_DONORS)(lambda row: mass_donor(store, row, MASS_DONOR_VOXELS))
        self._rounded_donor = lru_cache(CACHED_DONORS)(lambda row: rounded(self._mass_donor(row)))

    def __call__(self, patch: Patch) -> Patch:
        draw = self.R.uniform()
        if draw < self.real and len(self._real):
            row = self._row(self._real.index, self._by_type(self._real.type))
            lesion = self._store.lesion(row)
            patch.role, patch.type = "real", lesion.type
            patch.real = self._store.scan(int(self._real.volume[row])), lesion
        elif draw < self.real + self.nodule:
            implant, patch.type = self._nodule(patch.host)
            patch.role, patch.implants = "nodule", [implant]
        elif draw < self.real + self.nodule + self.mass:
            patch.role, patch.implants = "mass", self._mass(patch.host)
            patch.type = patch.implants[0].donor.type
        if patch.implants and patch.implants[0].room(patch.host) < self.R.uniform(*LEAST_ROOM):
            patch.role, patch.implants, patch.type = "empty", [], None
            return self(patch) if self.R.uniform() < 0.9 else patch
        if patch.implants and self.R.uniform() < self.neighbours:
            patch.neighbours = self._neighbour(patch)
        return patch

    def _nodule(self, host: Host) -> tuple[Implant, LesionType | None]:
        chances = self._by_type(self._nodules.type) * np.sqrt(self._nodules.diameter_mm.to_numpy())
        donor: Donor = self._nodule_donor(self._row(self._nodules.index, chances))
        scale = max(np.exp(self.R.uniform(-0.25, 0.4)), min(SMALLEST_MM / donor.diameter_mm, 1))
        diameter, place = scale * donor.diameter_mm, self._place(NODULE_PLACES)
        at = host.site(place, self.R) + self._direction() * diameter * self.R.uniform(0.2, 0.6) * (place == "vessel")
        implant = Implant(donor, at, scale * random_turns(self.R, 1, 0)[0], pleura_hu=self.R.uniform(-40, 40))
        change = self.R.uniform() if donor.type == "solid" and diameter > 7 else 1.0
        if change < 0.08:
            return replace(implant, fade=self.R.uniform(0.18, 0.42)), "ground_glass"
        if change < 0.16 and host.depth_at(at[None])[0] > 6:
            core = self.R.uniform(0.35, 0.6), self.R.uniform(-200, 40)
            return replace(implant, fade=self.R.uniform(0.25, 0.45), core=core), "part_solid"
        if change < 0.26 and diameter > 10:
            return replace(implant, core=(self.R.uniform(0.4, 0.75), -950)), "solid"
        return implant, donor.type

    def _mass(self, host: Host) -> list[Implant]:
        """One donor, or two that run into each other."""
        diameter, place = np.exp(self.R.uniform(*np.log(self.mass_mm))), self._place(MASS_PLACES)
        sites = [host.site(place, self.R) for _ in range(self.R.randint(1, 3))]
        first = self._mass_at(max(sites, key=lambda site: site[2]), diameter)  # most cancers are in the upper lobes
        if first.fill_hu is None:
            return [first]
        if self.R.uniform() < (0.6 if place == "hilum" else 0.15):
            first = replace(first, invasion_mm=self.R.uniform(2, 14))
        if self.R.uniform() > 0.35:
            return [first]
        offset = self.R.uniform(0.35, 0.65) * diameter * self._direction()
        second = self._mass_at(first.at + offset, diameter * self.R.uniform(0.55, 0.9))
        return [
            replace(first, core=None),
            replace(first, donor=second.donor, at=second.at, matrix=second.matrix, core=None),
        ]

    def _mass_at(self, at: Array, diameter: float) -> Implant:
        chances = self._masses.diameter_mm.to_numpy() ** 2
        row = self._row(self._masses.index, chances)
        donor: Donor = self._mass_donor(row)
        if donor.type != "solid" and diameter > 2 * donor.diameter_mm:  # the largest masses are solid
            donor = replace(donor, type="solid")
            is_filled = True
        else:
            is_filled = donor.type == "solid" and self.R.uniform() < (0.85 if diameter > 2 * donor.diameter_mm else 0.4)
        if is_filled and self.R.uniform() < 0.5:
            donor = replace(self._rounded_donor(row), type="solid")
        implant = Implant(donor, at, mass_matrix(donor, diameter, self.R), pleura_hu=self.R.uniform(-90, 40))
        if not is_filled:
            return implant
        fill_hu, inside = self.R.uniform(5, 85), self.R.uniform()
        core = (self.R.uniform(0.3, 0.75), -950 if inside < 0.13 else self.R.uniform(0, 25)) if inside < 0.4 else None
        return replace(implant, fill_hu=fill_hu, fade=self.R.uniform(), core=core)

    def _neighbour(self, patch: Patch) -> list[Implant]:
        """A nodule a few millimetres from the lesion."""
        nodule, _ = self._nodule(patch.host)
        direction = self._direction()
        points = np.concatenate([implant.points(patch.host) for implant in patch.implants])
        outermost = points[(points @ direction).argmax()]
        reach = -(nodule.donor.offsets @ nodule.matrix.T @ direction).min()
        gap = self.R.uniform(1.5, 7) + 0.06 * patch.implants[0].diameter_mm(patch.host)
        return [replace(nodule, at=outermost + (reach + gap) * direction)]

    def _by_type(self, types: Array) -> Array:
        return np.where(np.isin(types, [LESION_TYPES.index(each) for each in SUBSOLID]), SUBSOLID_WEIGHT, 1.0)

    def _row(self, rows: Array, chances: Array) -> int:
        return int(rows[self.R.choice(len(rows), p=chances / chances.sum())])

    def _place(self, shares: dict[Place, float]) -> Place:
        return list(shares)[self.R.choice(len(shares), p=list(shares.values()))]

    def _direction(self) -> Array:
        direction = self.R.normal(size=3)
        return direction / np.linalg.norm(direction)
