"""Keep one mark for each structure."""

import numpy as np
from scipy.spatial import KDTree

from lungfusion.scans.scan import Array

MIN_MERGE_RADIUS_MM = 5.0
REACH_PER_DIAMETER = 0.7  # more than a half, because the finder's scales are coarse
TOUCH_PER_DIAMETER = 0.6


def strongest_apart(points: Array, scores: Array, radii: Array) -> Array:
    """Rows that lie within the radius of no better row that was kept, best first."""
    neighbours = KDTree(points.reshape(-1, 3)).query_ball_point(points.reshape(-1, 3), radii)
    covered = np.zeros(len(points), bool)
    kept = []
    for row in np.argsort(-scores, kind="stable"):
        if not covered[row]:
            kept.append(row)
            covered[neighbours[row]] = True
    return np.array(kept, dtype=int)


def merge_marks(points: Array, logits: Array, diameters: Array) -> Array:
    """The best mark of each structure, best first.

    A mark gives way only to one that is kept and scores at least as high, so at any threshold a finding stands for it.
    """
    covered = np.zeros(len(points), bool)
    kept = []
    for row in np.argsort(-logits, kind="stable"):
        if covered[row]:
            continue
        kept.append(row)
        distances = np.linalg.norm(points - points[row], axis=1)
        # The best mark may be a small blob on a large nodule's rim, so it takes the reach of any blob that holds it.
        holders = distances <= diameters / 2
        covered |= distances <= (REACH_PER_DIAMETER * diameters + distances)[holders].max(initial=MIN_MERGE_RADIUS_MM)
        covered |= (diameters < diameters[row]) & (distances < TOUCH_PER_DIAMETER * (diameters + diameters[row]))
    return np.array(kept, dtype=int)
