"""Whether a detector's prefilter dismisses nodules that its network would find."""

import numpy as np
import pandas as pd

from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector
from lungfusion.evaluation.froc import RATES, Froc
from lungfusion.tables import XYZ


def nodules_lost(detector: Detector, patients: Store, points: pd.DataFrame, froc: Froc) -> int:
    """Among the `nodule`s of `points`, those that the prefilter costs at any of the seven rates of a FROC in logits."""
    thresholds = np.array([froc.threshold_at(rate) for rate in RATES])
    lost = 0
    for (volume, _), rows in points[points.nodule >= 0].groupby(["volume", "nodule"]):
        prefiltered, whole = (
            each.decisions(patients.scan(volume), rows[XYZ].to_numpy())[:, -1].max()
            for each in (detector, detector.without_prefilter())
        )
        lost += bool(((whole > thresholds) & (prefiltered <= thresholds)).any())
    return lost


def nodule_centres(patients: Store) -> pd.DataFrame:
    """The annotated nodules that lie in their own surroundings, as `points`."""
    nodules = patients.nodules.drop(patients.of_kind(patients.nodules, "donor").index)
    return nodules.assign(nodule=nodules.index)
