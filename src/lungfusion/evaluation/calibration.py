"""Fit an operating point on patients that the weights were not trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.errors import InputError
from lungfusion.evaluation.scored import Scored

MIN_SLOPE = 0.05
GENEROSITY = 4


def fit_operating_point(
    parts: Sequence[tuple[Detector, Scored]], store: Store, fp_per_scan: float | None
) -> OperatingPoint:
    """The threshold gives `fp_per_scan` on these patients' whole scans; without a rate it is one half.

    Only marks above a threshold are outlined and merged, so the detectors first merge at a more generous one.
    """
    scored = Scored.pooled(store, [part for _, part in parts])
    point = platt_scaling(scored)
    if fp_per_scan is None:
        return point
    if not scored.patients.has_scans():
        raise InputError("no whole scan is left to fix the threshold on; raise split.validation, or use more folds")
    generous = with_threshold(point, scored, GENEROSITY * fp_per_scan)
    merged = [part.marked_by(detector.with_settings(operating_point=generous)) for detector, part in parts]
    return with_threshold(point, Scored.pooled(store, merged), fp_per_scan)


def with_threshold(point: OperatingPoint, scored: Scored, fp_per_scan: float) -> OperatingPoint:
    return replace(point, threshold=float(point.probability(scored.froc().threshold_at(fp_per_scan))))


def platt_scaling(scored: Scored) -> OperatingPoint:
    rows = scored.labelled
    if rows["class"].nunique() < 2:
        return OperatingPoint()
    positive, values = rows["class"].to_numpy() == 1, rows.logit.to_numpy()
    # Crops add to what nodules look like, but not to how often a candidate is one.
    in_scans = max(int(scored.patients.of_kind(rows, "scan")["class"].sum()), 1)
    weights = np.where(positive, in_scans / positive.sum(), 1)
    # Platt's soft targets keep the slope finite when the classes are fully apart.
    targets = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss(line: np.ndarray) -> float:
        scaled = line[0] * values + line[1]
        return float(weights @ (np.logaddexp(0, scaled) - targets * scaled))

    slope, intercept = minimize(loss, [1.0, 0.0], bounds=[(MIN_SLOPE, None), (None, None)]).x
    return OperatingPoint(float(slope), float(intercept))
