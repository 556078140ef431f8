"""LUNA16's rule for whether a point is on a finding."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from lungfusion.scans.scan import Array
from lungfusion.tables import XYZ

UNSIZED_RADIUS_MM = 5.0
DOUBTFUL_RIM_MM = 2.0
CLEAR_HITS_PER_NODULE = 2


def balls(findings: pd.DataFrame, rim_mm: float = 0.0) -> Array:
    """Rows of x, y, z and radius."""
    diameters = findings.diameter_mm.to_numpy(float)
    radii = np.where(diameters < 0, UNSIZED_RADIUS_MM, diameters / 2) + rim_mm
    return np.column_stack([findings[XYZ].to_numpy(float), radii])


def inside(points: Array, balls: Array) -> Array:
    """Whether each point lies strictly inside each ball, shape (points, balls)."""
    return cdist(points.reshape(-1, 3), balls[:, :3], "sqeuclidean") < balls[:, 3] ** 2


def hits(points: Array, findings: pd.DataFrame, rim_mm: float = 0.0) -> Array:
    return inside(points, balls(findings, rim_mm))


def clearly_labelled(points: Array, nodules: pd.DataFrame, excluded: pd.DataFrame) -> Array:
    """Which of the finder's points, best first, are plainly a nodule or plainly none."""
    on_nodule = hits(points, nodules)
    # A large nodule draws dozens of small blobs on its rim, which would crowd out the other nodules.
    leading = (on_nodule & (on_nodule.cumsum(axis=0) <= CLEAR_HITS_PER_NODULE)).any(axis=1)
    doubtful = hits(points, nodules, DOUBTFUL_RIM_MM).any(axis=1) | hits(points, excluded).any(axis=1)
    return np.asarray(leading | ~doubtful)
