"""The finder: the blobs that look most like a solid or ground-glass nodule of 3 to 30 mm."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from lungfusion.candidates.blobs import find_blobs
from lungfusion.candidates.lungs import Lungs
from lungfusion.candidates.thinning import strongest_apart
from lungfusion.files import read_json
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import XYZ

CANDIDATES_PER_SCAN = 400
MIN_DISTANCE_MM = 2.5
RANKER = Path(__file__).with_name("ranker.json")  # written by scripts/fit_finder.py


Ranker = dict[str, list[Any]]
"""The weights of a perceptron with one small hidden layer. Each package carries those that it was calibrated with."""


def find_candidates(
    scan: Scan, lungs: Lungs, limit: int = CANDIDATES_PER_SCAN, ranker: Ranker | None = None
) -> pd.DataFrame:
    """Up to `limit` blobs, best first: their centres, a rough `diameter_mm` and a `blobness` to rank them."""
    blobs = find_blobs(scan, lungs)
    blobness = _blobness(blobs.features, ranker or read_json(RANKER))
    best = np.argsort(-blobness, kind="stable")[: 10 * limit]
    radii = np.maximum(MIN_DISTANCE_MM, blobs.diameters[best] / 4)
    kept = best[strongest_apart(blobs.points[best], blobness[best], radii)[:limit]]
    return pd.DataFrame(blobs.points[kept], columns=XYZ).assign(
        diameter_mm=blobs.diameters[kept], blobness=blobness[kept]
    )


def _blobness(features: Array, ranker: Ranker) -> Array:
    hidden = np.maximum(features @ np.transpose(ranker["hidden.weight"]) + ranker["hidden.bias"], 0)
    return expit(hidden @ ranker["output.weight"][0] + ranker["output.bias"])
