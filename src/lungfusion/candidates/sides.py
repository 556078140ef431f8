"""The sagittal plane between the left lung and the right."""

import numpy as np
from scipy import ndimage

from lungfusion.scans.scan import Array, Volume

MIN_WHOLE_ROW_SHARE = 0.1
MAX_SHIFT_MM = 40.0  # of the mediastinum from the midline
MIN_VALLEY_DEPTH = 0.15
LONE_LUNG_SHARE = 0.8


def body_midline(body: Array) -> float | None:
    """The column halfway between the flanks, from the rows that the field of view does not cut, if there are enough."""
    rows = body[body.any(axis=2)]
    whole = rows[~rows[:, 0] & ~rows[:, -1]]
    if len(whole) <= MIN_WHOLE_ROW_SHARE * len(rows):
        return None
    return float(np.median(whole.argmax(axis=1) + body.shape[2] - 1 - whole[:, ::-1].argmax(axis=1)) / 2)


def dividing_column(lungs: Volume, midline: float | None) -> float | None:
    """The emptiest plane between two lungs. Where there is none, the `midline` column decides, if it is known."""
    profile = ndimage.uniform_filter1d(np.count_nonzero(lungs.values, axis=(0, 1)).astype(float), 5)
    lower_crest = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1])
    depth, columns = lower_crest - profile, np.arange(len(profile))
    if midline is not None:
        depth[np.abs(columns - midline) * lungs.spacing[0] > MAX_SHIFT_MM] = 0
    floor = np.flatnonzero(np.isclose(depth, depth.max()))
    valley = int(floor[len(floor) // 2])
    if depth[valley] >= MIN_VALLEY_DEPTH * profile.max():
        return valley
    if midline is None:
        return None
    # A lone lung swells across the midline, and is still the left or the right one.
    right_share = profile[columns < midline].sum() / profile.sum()
    right_edge, left_edge = np.searchsorted(np.cumsum(profile), profile.sum() * np.array([0.001, 0.999]))
    if depth[valley] > max(profile[valley], 1):
        return valley  # beside a small remnant of the other lung
    if right_share > LONE_LUNG_SHARE:
        return max(midline, left_edge)
    return min(midline, right_edge) if right_share < 1 - LONE_LUNG_SHARE else midline
