"""Augmentation that inserts real nodules into other patients' lungs."""

import numpy as np
from monai.transforms import Randomizable, Transform

from lungfusion.datasets.store import Store
from lungfusion.scans.insertion import ball, insert
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import XYZ
from lungfusion.transforms.augmentation import SURROUNDINGS_MM, random_turns
from lungfusion.transforms.batch import Batch

SMALLEST_MM = 3.5


class RandInsertNoduled(Randomizable, Transform):
    """Replace `prob` of the nodules with a donor's, blended into a random place in a lung.

    So that blending itself says nothing, `decoys` of the negatives are blended too: half become a
    vessel or plain lung from another scan, and half get a nodule beside them. Donors and hosts both
    come from `store`, which is one part of a split. Without donors in it, nothing changes.
    """

    def __init__(
        self,
        store: Store,
        prob: float = 0.55,
        decoys: float = 0.1,
        nodule_scale: tuple[float, float] = (0.75, 1.25),
        faded: float = 0.12,
    ) -> None:
        self.prob, self.decoys, self.nodule_scale, self.faded = prob, decoys, nodule_scale, faded
        self._store = store
        self._donors = store.of_kind(store.nodules, "donor")[["volume", *XYZ, "diameter_mm"]].to_numpy()
        # Large nodules are rare, and the hard negatives are mostly large vessels.
        self._donor_chances = self._donors[:, -1] / self._donors[:, -1].sum()
        self._sites = store.sites[["volume", *XYZ]].to_numpy()

    def __call__(self, data: Batch) -> Batch:
        if not len(self._donors) or not len(self._sites):
            return data
        data = data | {key: data[key].copy() for key in ("scan", "point", "row", "is_crop", "diameter_mm")}
        for place, label in enumerate(data["label"]):
            if self.R.uniform() >= (self.prob if label else self.decoys):
                continue
            scan, point, diameter = data["scan"][place], data["point"][place].copy(), 0.0
            if label:
                host, point = self._site()
                scan, diameter = self._add_nodule(host, point, beside=False)
            elif self.R.uniform() < 0.5:
                scan, _ = self._add_nodule(scan.around(point, SURROUNDINGS_MM), point, beside=True)
            else:
                scan, point = self._transplant(*((scan, point) if self.R.uniform() < 0.7 else self._site()))
            data["scan"][place], data["point"][place], data["diameter_mm"][place] = scan, point, diameter
            data["row"][place], data["is_crop"][place] = -1, False
        return data

    def _site(self) -> tuple[Scan, Array]:
        site = self._sites[self.R.randint(len(self._sites))]
        return self._store.scan(int(site[0])).around(site[1:], SURROUNDINGS_MM), site[1:]

    def _add_nodule(self, host: Scan, point: Array, *, beside: bool) -> tuple[Scan, float]:
        volume, *centre, diameter = self._donors[self.R.choice(len(self._donors), p=self._donor_chances)]
        scale = max(self.R.uniform(*self.nodule_scale), min(SMALLEST_MM / diameter, 1))
        if beside:
            direction = self.R.normal(size=3)
            point = point + direction / np.linalg.norm(direction) * (0.65 * scale * diameter + self.R.uniform(3, 9))
        fade = self.R.uniform(0.35, 0.7) if scale * diameter > 6 and self.R.uniform() < self.faded else 1.0
        donor, weights = self._store.scan(int(volume)), self._store.weights(int(volume))
        turn = random_turns(self.R, 1, tilt_degrees=0)[0]
        return insert(host, point, donor, np.array(centre), weights, to_donor=turn / scale, fade=fade), scale * diameter

    def _transplant(self, donor: Scan, centre: Array) -> tuple[Scan, Array]:
        # Wide enough that a vessel stays a tube.
        weights = ball(donor, centre, self.R.uniform(10, 14))
        host, point = self._site()
        return insert(host, point, donor, centre, weights, to_donor=random_turns(self.R, 1, 0)[0]), point
