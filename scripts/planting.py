"""Plant real nodules in other patients' lungs, for the scripts that fit and check the finder."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lungfusion.datasets.store import Store, open_store
from lungfusion.scans.insertion import ball, insert
from lungfusion.scans.scan import Scan
from lungfusion.tables import XYZ

APART_MM = 40
CUBE_SURROUNDINGS_MM = 12


def halves(folder: str) -> tuple[Store, Store]:
    """The patients to fit on, whose ID ends in an odd digit, and the others."""
    store = open_store(folder)
    odd = {name for name in store.volumes.patient_id if int(name[-1]) % 2}
    return store.select(odd), store.select(set(store.volumes.patient_id) - odd)


def plant(store: Store, host: int, nodules: pd.DataFrame, rng: np.random.Generator) -> tuple[Scan, pd.DataFrame]:
    """A copy of the host with these nodules at random sites, and their rows with the new centres.

    A slab brings its outline alone, and a cube its surroundings too. A `fade` column thins them.
    """
    scan = replace(store.scan(host), hu=store.scan(host).hu.copy())
    sites, places = store.sites[store.sites.volume == host][XYZ].to_numpy(), []
    for _, nodule in nodules.iterrows():
        volume, centre, at = int(nodule.volume), nodule[XYZ].to_numpy(float), rng.choice(sites)
        sites = sites[np.linalg.norm(sites - at, axis=1) > APART_MM]
        donor, radius = store.scan(volume), nodule.diameter_mm / 2 + CUBE_SURROUNDINGS_MM
        weights = store.weights(volume) if store.volumes.kind[volume] == "donor" else ball(donor, centre, radius)
        region = scan.around(at, APART_MM)
        region.hu[...] = insert(region, at, donor, centre, weights, to_donor=np.eye(3), fade=nodule.get("fade", 1)).hu
        places.append(at)
    return scan, nodules.assign(**dict(zip(XYZ, np.transpose(places), strict=True)))
