"""From one scan to its scores and findings."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import Lungs, find_lungs
from lungfusion.candidates.merging import merge_marks
from lungfusion.detection.detector import Model
from lungfusion.detection.manifest import Manifest
from lungfusion.errors import InputError
from lungfusion.findings.measurement import Outline, measure
from lungfusion.scans.scan import Array, Scan, require_inside
from lungfusion.tables import POINT, XYZ

MAX_CANDIDATES_PER_SCAN = 50_000
SCORE_COLUMNS = [*POINT, "probability"]
FINDING_TYPES = {
    "seriesuid": str,
    **dict.fromkeys([*XYZ, "probability"], float),
    "slice": int,
    "side": str,
    **dict.fromkeys(["diameter_mm", "volume_mm3", "mean_hu"], float),
}


@dataclass(frozen=True)
class Search:
    """The places to score in one scan. The finder's have a `diameter_mm`, by which their marks are merged."""

    scan: Scan
    lungs: Lungs | None
    candidates: pd.DataFrame

    @property
    def points(self) -> Array:
        return self.candidates[XYZ].to_numpy(float)


@dataclass(frozen=True)
class Reading:
    """What a model made of a scan. `outlines` and `decisions` have one entry for each row of `findings`."""

    search: Search
    manifest: Manifest
    scores: pd.DataFrame
    findings: pd.DataFrame
    outlines: list[Outline]
    decisions: pd.DataFrame


def search_scan(scan: Scan, name: object, supplied: pd.DataFrame | None = None, supplied_name: object = "") -> Search:
    """The finder's candidates, or the rows of `supplied` that belong to this scan. The names are for messages."""
    if supplied is None:
        lungs = find_lungs(scan, name)
        return Search(scan, lungs, find_candidates(scan, lungs))
    rows = supplied.loc[supplied.seriesuid == scan.seriesuid, XYZ]
    if len(rows) > MAX_CANDIDATES_PER_SCAN:
        raise InputError(f"{supplied_name}: has over {MAX_CANDIDATES_PER_SCAN:,} candidates for one scan; split it")
    require_inside(scan, rows.to_numpy(float), rows.index, str(supplied_name))
    with suppress(InputError):
        return Search(scan, find_lungs(scan), rows)
    return Search(scan, None, rows)


def read_with(model: Model, search: Search) -> Reading:
    return conclude(search, model.decisions(search.scan, search.points), model.manifest)


def conclude(search: Search, decisions: Array, manifest: Manifest) -> Reading:
    """Calibrate, merge, and measure what lies above the threshold."""
    scan, candidates, point = search.scan, search.candidates, manifest.operating_point
    scores = candidates.assign(seriesuid=scan.seriesuid, probability=point.probability(decisions[:, -1]))[SCORE_COLUMNS]
    if "diameter_mm" in candidates:
        scores = scores.iloc[merge_marks(search.points, decisions[:, -1], candidates.diameter_mm.to_numpy())]
    found = scores[scores.probability > point.threshold].sort_values("probability", ascending=False, kind="stable")
    points = found[XYZ].to_numpy(float)
    outlines = [measure(scan, each) for each in points]
    findings = found.assign(
        slice=np.clip(np.rint(scan.world_to_voxel(points)[:, 2]), 0, scan.size[2] - 1),
        side=search.lungs.sides(points) if search.lungs else "unknown",
        diameter_mm=[round(outline.diameter_mm, 1) for outline in outlines],
        volume_mm3=[round(outline.volume_mm3, 1) for outline in outlines],
        mean_hu=[round(outline.mean_hu) for outline in outlines],
    ).astype(FINDING_TYPES)
    levels = pd.DataFrame(decisions, candidates.index, manifest.decisions).loc[found.index]
    return Reading(search, manifest, scores, findings, outlines, levels)
