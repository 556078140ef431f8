"""Three planes through each miss and each false finding."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from lungfusion.datasets.store import Store, close_volumes
from lungfusion.reports.pictures import FIELD_MARGIN_MM, FIELD_PER_EXTENT, LUNG_WINDOW_HU
from lungfusion.scans.sampler import network_input
from lungfusion.scans.views import OrthogonalSlices
from lungfusion.tables import XYZ

MAX_PICTURES = 1000  # of each kind and model, at about 7 kB each; the rest are listed without
PIXELS = 104
FIELDS_MM = (48, 72, 112, 176, 256)


def pictured(rows: pd.DataFrame, store: Store) -> list[dict[str, Any]]:
    """The rows, with their `seriesuid`, and the first ones with an `image` whose planes are `field` mm wide."""
    cases = rows.assign(seriesuid=rows.volume.map(store.volumes.seriesuid), image="").to_dict("records")
    for case in cases[:MAX_PICTURES]:
        wanted = FIELD_PER_EXTENT * case["diameter_mm"] + FIELD_MARGIN_MM
        field = next((field for field in FIELDS_MM if field >= wanted), FIELDS_MM[-1])
        views = OrthogonalSlices(depths=(0,), field=field, size=PIXELS, window_hu=LUNG_WINDOW_HU)
        planes = network_input(store.scan(case["volume"]), np.array([[case[axis] for axis in XYZ]]), views)[0]
        close_volumes()
        content = io.BytesIO()
        Image.fromarray((255 * np.hstack(list(planes.numpy()))).astype(np.uint8)).save(content, "jpeg", quality=85)
        case |= {"field": field, "image": f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"}
    return cases
