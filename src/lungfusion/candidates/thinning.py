"""Thin out points that crowd each other."""

import numpy as np
from scipy.spatial import KDTree

from lungfusion.scans.scan import Array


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
