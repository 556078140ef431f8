"""Put slices whose steps vary on an even grid, at their true positions."""

import numpy as np

from lungfusion.errors import InputError
from lungfusion.scans.scan import Array
from lungfusion.scans.validation import SPACING_MM

POSITION_TOLERANCE_MM = 0.1  # positions are often written with one or two decimals
OFF_AXIS_MM = 0.5
NEIGHBOURS = 3  # on each side, which say what step is usual there
GAP_FACTOR = 1.5
LONE_SHARE = 0.1  # more wide steps than this are the scanner's pattern, and not slices that were lost
FINEST_STEP_MM = 0.4


def even_places(positions: Array, name: str) -> tuple[Array, tuple[str, ...]]:
    """Where the slices of an even grid lie among sorted `positions`, as fractional indices, and any caution."""
    length = np.linalg.norm(axis := positions[-1] - positions[0])
    along = (positions - positions[0]) @ axis / length
    if np.linalg.norm(positions - positions[0] - along[:, None] * axis / length, axis=1).max() > OFF_AXIS_MM:
        raise InputError(f"{name}: its slices do not lie in one line; keep one reconstruction")
    indices = np.arange(len(along))
    if np.abs(along - indices * length / indices[-1]).max() <= POSITION_TOLERANCE_MM:
        return indices.astype(float), ()
    steps = np.diff(along)
    window = np.lib.stride_tricks.sliding_window_view(np.pad(steps, NEIGHBOURS, "reflect"), 2 * NEIGHBOURS + 1)
    usual = np.median(window, axis=1)
    gaps = steps > GAP_FACTOR * usual
    if 0 < gaps.sum() <= max(NEIGHBOURS, LONE_SHARE * len(steps)) or steps.max() > SPACING_MM[1]:
        odd = (steps / usual).argmax()
        raise InputError(
            f"{name}: slices are unevenly spaced or one is missing, with a step of {steps[odd]:.3g} mm after "
            f"z = {positions[odd, 2]:.5g}, where {usual[odd]:.3g} mm is usual; export the whole series again"
        )
    count = round(length / max(usual.min(), FINEST_STEP_MM)) + 1
    caution = f"Slices lie {steps.min():.3g} to {steps.max():.3g} mm apart, and the wider gaps were interpolated"
    is_slight = steps.max() < 1.2 * steps.min()
    return np.interp(np.linspace(0, length, max(count, 2)), along, indices), () if is_slight else (caution,)


def interpolated(hu: Array, places: Array) -> Array:
    if np.array_equal(places, np.arange(len(hu))):
        return hu
    even = np.empty((len(places), *hu.shape[1:]), hu.dtype)
    for row, place in enumerate(places):
        below = min(int(place), len(hu) - 2)
        share = np.float32(place - below)
        even[row] = np.rint((1 - share) * hu[below] + share * hu[below + 1])
    return even
