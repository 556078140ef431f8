"""Compare a challenger's findings with those that were sent out."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from lungfusion.detection.detector import Detector
from lungfusion.findings.reading import Reading
from lungfusion.serving.log import log_fault
from lungfusion.tables import POINT, XYZ

SAME_PLACE_MM = 3.0  # two marks this near are one lesion, however small


def read_in_shadow(challenger: Detector, reading: Reading, *, supplied: bool) -> dict[str, Any]:
    """The audit line's `shadow`. Nothing that the challenger does reaches the answer."""
    model = challenger.version
    try:
        theirs = challenger.detect(reading.scan, "scan", reading.scores[POINT] if supplied else None).findings
    except Exception as error:
        log_fault("the challenger failed on a scan", error)
        return {"model": model, "result": "failed", "found_by": {}}
    both = shared_lesions(reading.findings, theirs)
    found_by = {"both": both, "champion": len(reading.findings) - both, "challenger": len(theirs) - both}
    result = "disagreed" if found_by["champion"] or found_by["challenger"] else "agreed"
    return {"model": model, "result": result, "found_by": found_by}


def shared_lesions(ours: pd.DataFrame, theirs: pd.DataFrame) -> int:
    """How many findings can be paired, each with one that lies within the radius of the larger."""
    reach = np.maximum.outer(ours.diameter_mm.to_numpy(float), theirs.diameter_mm.to_numpy(float)) / 2
    near = cdist(ours[XYZ].to_numpy(float), theirs[XYZ].to_numpy(float)) <= np.maximum(reach, SAME_PLACE_MM)
    return int(near[linear_sum_assignment(near, maximize=True)].sum())
