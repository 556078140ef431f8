"""Keep one mark for each structure."""

import numpy as np
from scipy.spatial import KDTree

from lungfusion.scans.scan import Array

MIN_MERGE_RADIUS_MM = 5.0
REACH_PER_DIAMETER = 0.7  # more than a half, because the finder's scales are coarse
TOUCH_PER_DIAMETER = 0.6
LOBE_MARGIN = 1.0  # logits; a small blob that scores this much above the large one beside it is a nodule of its own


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
    """The best mark of each structure, best first. A structure is as wide as the finder saw it."""
    radii, is_lobe = np.full(len(points), MIN_MERGE_RADIUS_MM), np.zeros(len(points), bool)
    tree = KDTree(points.reshape(-1, 3))
    for row, rows in enumerate(tree.query_ball_point(points.reshape(-1, 3), 2 * TOUCH_PER_DIAMETER * diameters)):
        near, size = np.array(rows), diameters[row]
        distances = np.linalg.norm(points[near] - points[row], axis=1)
        # The best mark may be a small blob on a large nodule's rim, so it inherits the size of any blob that holds it.
        held = distances <= size / 2
        radii[near[held]] = np.maximum(radii[near[held]], REACH_PER_DIAMETER * size + distances[held])
        touching = (diameters[near] < size) & (distances < TOUCH_PER_DIAMETER * (size + diameters[near]))
        is_lobe[near] |= touching & (logits[near] < logits[row] + LOBE_MARGIN)
    whole = np.flatnonzero(~is_lobe)
    return whole[strongest_apart(points[whole], logits[whole], radii[whole])]
