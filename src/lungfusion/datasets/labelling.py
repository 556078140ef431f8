"""Turn a case into the rows that the store keeps for it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import ndimage

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import Lungs, NoLungsError, find_lungs
from lungfusion.candidates.matching import clearly_labelled, hits
from lungfusion.datasets.case import FINDING, NODULE_DEFAULTS, Case, ball_around
from lungfusion.datasets.settings import Source
from lungfusion.scans.lesion import LESION_TYPES, MASS_MM
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import XYZ

SITES_PER_SCAN = 1500
WALL_SITE_SHARE = 0.2
COLUMNS = {
    "nodules": dict.fromkeys(FINDING, "f8") | {"agreement": "i1", "type": "i1", "sized": "?"},
    "excluded": dict.fromkeys(FINDING, "f8"),
    "candidates": dict.fromkeys(FINDING, "f8") | {"class": "i1", "scored": "?", "trained": "?", "centred": "?"},
    "sites": dict.fromkeys(XYZ, "f8"),
    "lesions": dict.fromkeys(FINDING, "f8") | {"type": "i1"} | dict.fromkeys(["number", "i", "j", "k"], "i4"),
}


def case_tables(case: Case, source: Source, *, for_training: bool = True) -> dict[str, pd.DataFrame]:
    """A detector finds its own candidates, so only training needs the finder's, and sites to insert lesions at."""
    if case.kind == "scan":
        case = replace(case, excluded=_with_unlisted(case, source))
    if case.scan.geometry != "trusted" and (case.candidates is not None or not for_training):
        with suppress(NoLungsError):  # the lungs' size shows a lost spacing, and a stored scan is trusted
            find_lungs(case.scan, f"scan {case.scan.seriesuid}")
    centres = case.nodules[FINDING].assign(**{"class": 1, "trained": True, "centred": True})
    sites = np.empty((0, 3))
    if case.kind != "scan":
        candidates = centres.assign(scored=True).iloc[: None if case.kind == "crop" else 0]
    elif case.candidates is not None:
        flags = {"diameter_mm": 0.0, "scored": True, "trained": True, "centred": False}
        candidates = case.candidates[[*XYZ, "class"]].assign(**flags)
    elif not for_training:
        candidates = centres.assign(scored=False)[:0]
    else:
        lungs = find_lungs(case.scan, f"scan {case.scan.seriesuid}")
        # Annotated centres are trained on but never scored: the finder gets no credit for them.
        known = case.non_nodules[FINDING].assign(**{"class": 0}, trained=True, centred=False)
        annotated = pd.concat([centres[centres.diameter_mm <= MASS_MM], known]).assign(scored=False)
        candidates = pd.concat([_found(case, lungs, source), annotated])
        sites = lung_sites(case.scan, lungs, SITES_PER_SCAN, np.random.default_rng(0))
        sites = sites[~(hits(sites, case.nodules, 8).any(axis=1) | hits(sites, case.excluded, 4).any(axis=1))]
    tables = {
        "nodules": case.nodules.assign(
            **{name: case.nodules.get(name, value) for name, value in NODULE_DEFAULTS.items()}
        ),
        "excluded": case.excluded,
        "candidates": candidates,
        "sites": pd.DataFrame(sites, columns=XYZ),
        "lesions": _lesion_rows(case),
    }
    return {name: tables[name][list(columns)].astype(columns) for name, columns in COLUMNS.items()}


def _with_unlisted(case: Case, source: Source) -> pd.DataFrame:
    """The excluded findings, and a ball around each mass and each other lesion that is not among the nodules.

    No part of these may be taught as a negative or counted as a false positive.
    """
    balls = [[*each.centre, each.diameter_mm] for each in source.unmarked if each.patient_id == case.patient_id]
    for lesion in case.lesions:
        if lesion.diameter_mm > MASS_MM or not hits(lesion.centre, case.nodules).any():
            balls.append(ball_around(lesion))
    return pd.DataFrame([*case.excluded[FINDING].to_numpy(float), *balls], columns=FINDING, dtype=float)


def _lesion_rows(case: Case) -> pd.DataFrame:
    """`type` is a place in `LESION_TYPES` or -1, and `i`, `j`, `k` is the scan's voxel at which the mask starts."""
    rows = [
        [
            *lesion.centre,
            lesion.diameter_mm,
            LESION_TYPES.index(lesion.type) if lesion.type else -1,
            number,
            *case.scan.first_voxel(lesion.mask),
        ]
        for number, lesion in enumerate(case.lesions)
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS["lesions"]))


def _found(case: Case, lungs: Lungs, source: Source) -> pd.DataFrame:
    found = find_candidates(case.scan, lungs, source.found_per_scan + source.extra_per_scan)
    points = found[XYZ].to_numpy()
    on_nodule, trained = hits(points, case.nodules), clearly_labelled(points, case.nodules, case.excluded)
    # A part of a mass fills a classifier's whole view, and looks like the heart. The outliner finds masses.
    trained &= ~hits(points, case.nodules[case.nodules.diameter_mm > MASS_MM]).any(axis=1)
    scored = found.index < source.found_per_scan
    return found.assign(**{"class": on_nodule.any(axis=1)}, scored=scored, trained=trained, centred=False)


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
