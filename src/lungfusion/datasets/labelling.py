"""Turn a case into the rows that the store keeps for it."""

import numpy as np
import pandas as pd
from scipy import ndimage

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import Lungs, find_lungs
from lungfusion.candidates.matching import hits
from lungfusion.datasets.case import FINDING, Case
from lungfusion.datasets.settings import Source
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import XYZ

DOUBTFUL_RIM_MM = 2.0
TRAINED_HITS_PER_NODULE = 2
SITES_PER_SCAN = 1500
WALL_SITE_SHARE = 0.2
COLUMNS = {
    "nodules": dict.fromkeys(FINDING, "f8") | {"agreement": "i1"},
    "excluded": dict.fromkeys(FINDING, "f8"),
    "candidates": dict.fromkeys(FINDING, "f8") | {"class": "i1", "scored": "?", "trained": "?", "centred": "?"},
    "sites": dict.fromkeys(XYZ, "f8"),
}


def case_tables(case: Case, source: Source) -> dict[str, pd.DataFrame]:
    centres = case.nodules[FINDING].assign(**{"class": 1, "trained": True, "centred": True})
    sites = np.empty((0, 3))
    if case.kind != "scan":
        candidates = centres.assign(scored=True).iloc[: None if case.kind == "crop" else 0]
    elif case.candidates is not None:
        flags = {"diameter_mm": 0.0, "scored": True, "trained": True, "centred": False}
        candidates = case.candidates[[*XYZ, "class"]].assign(**flags)
    else:
        lungs = find_lungs(case.scan, f"scan {case.scan.seriesuid}")
        # Annotated centres are trained on but never scored: the finder gets no credit for them.
        known = case.non_nodules[FINDING].assign(**{"class": 0}, trained=True, centred=False)
        candidates = pd.concat([_found(case, lungs, source), pd.concat([centres, known]).assign(scored=False)])
        sites = lung_sites(case.scan, lungs, SITES_PER_SCAN, np.random.default_rng(0))
        sites = sites[~(hits(sites, case.nodules, 8).any(axis=1) | hits(sites, case.excluded, 4).any(axis=1))]
    tables = {
        "nodules": case.nodules.assign(agreement=case.nodules.get("agreement", 0)),
        "excluded": case.excluded,
        "candidates": candidates,
        "sites": pd.DataFrame(sites, columns=XYZ),
    }
    return {name: tables[name][list(columns)].astype(columns) for name, columns in COLUMNS.items()}


def _found(case: Case, lungs: Lungs, source: Source) -> pd.DataFrame:
    found = find_candidates(case.scan, lungs, source.found_per_scan + source.extra_per_scan)
    points = found[XYZ].to_numpy()
    on_nodule = hits(points, case.nodules)
    # A large nodule draws dozens of small blobs on its rim, which would crowd out the other nodules.
    leading = (on_nodule & (on_nodule.cumsum(axis=0) <= TRAINED_HITS_PER_NODULE)).any(axis=1)
    doubtful = hits(points, case.nodules, DOUBTFUL_RIM_MM).any(axis=1) | hits(points, case.excluded).any(axis=1)
    scored = found.index < source.found_per_scan
    return found.assign(**{"class": on_nodule.any(axis=1)}, scored=scored, trained=leading | ~doubtful, centred=False)


def lung_sites(scan: Scan, lungs: Lungs, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` random points in aerated lung, with more than their share next to the wall."""
    mask = lungs.mask.values
    by_wall = mask & ~ndimage.binary_erosion(mask, iterations=2)
    drawn = [
        rng.choice(np.flatnonzero(region), round(count * share))
        for region, share in ((mask, 1 - WALL_SITE_SHARE), (by_wall, WALL_SITE_SHARE))
    ]
    indices = np.column_stack(np.unravel_index(rng.permutation(np.concatenate(drawn)), mask.shape)[::-1])
    points = lungs.mask.voxel_to_world(indices + rng.uniform(-0.5, 0.5, indices.shape))
    i, j, k = np.clip(np.rint(scan.world_to_voxel(points)).astype(int), 0, scan.size - 1).T
    return points[scan.hu[k, j, i] < -500]
