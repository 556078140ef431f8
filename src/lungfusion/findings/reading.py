"""What a detector made of one scan."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lungfusion.candidates.lungs import Lungs
from lungfusion.findings.measurement import Outline
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import POINT, XYZ

SCORE_COLUMNS = [*POINT, "probability"]
FINDING_TYPES = {
    "seriesuid": str,
    **dict.fromkeys([*XYZ, "probability"], float),
    "slice": int,
    "side": str,
    **dict.fromkeys(["diameter_mm", "volume_mm3", "mean_hu"], float),
}


@dataclass(frozen=True)
class Reading:
    """`outlines` and `decisions` have one entry for each row of `findings`."""

    scan: Scan
    lungs: Lungs | None
    model_version: str
    threshold: float
    scores: pd.DataFrame
    findings: pd.DataFrame
    outlines: list[Outline]
    decisions: pd.DataFrame


def describe_findings(marks: pd.DataFrame, outlines: list[Outline], scan: Scan, lungs: Lungs | None) -> pd.DataFrame:
    """The rows of `findings.csv`, from those of `scores.csv` that lie above the threshold."""
    points: Array = marks[XYZ].to_numpy(float)
    return marks.assign(
        slice=np.clip(np.rint(scan.world_to_voxel(points)[:, 2]), 0, scan.size[2] - 1),
        side=lungs.sides(points) if lungs else "unknown",
        diameter_mm=[round(outline.diameter_mm, 1) for outline in outlines],
        volume_mm3=[round(outline.volume_mm3, 1) for outline in outlines],
        mean_hu=[round(outline.mean_hu) for outline in outlines],
    ).astype(FINDING_TYPES)
