"""Candidates that another detector found: a CSV table, or the JSON of the MONAI zoo's nodule detector."""

from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.scans.volume_files import volume_name
from lungfusion.tables import POINT, XYZ, read_table


def read_candidates(path: Path) -> pd.DataFrame:
    """`seriesuid` and LPS millimetres, in the file's order. The index is the row, for messages."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return read_table(path, POINT)
    content = read_json(path)
    # lung_nodule_ct_detection writes one entry a scan, with boxes as centre and size in LPS.
    try:
        entries = content["validation"] if isinstance(content, dict) else content
        rows = [[_series_of(entry["image"]), *map(float, box[:3])] for entry in entries for box in entry["box"]]
        table = pd.DataFrame(rows, columns=POINT, index=range(1, len(rows) + 1)).astype(dict.fromkeys(XYZ, float))
        if not np.isfinite(table[XYZ]).all(axis=None):
            raise ValueError("not finite")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: expected a list of {{'image': path, 'box': [[x, y, z, w, h, d], ...]}} with finite numbers, "
            "as the MONAI lung nodule detector writes; or give a CSV"
        ) from error
    return table


def no_match(candidates: object) -> str:
    return (
        f"{candidates}: no seriesuid in it matches a given scan; it must be the DICOM SeriesInstanceUID, "
        "or the file's name without its extensions"
    )


def _series_of(image: str) -> str:
    name = PureWindowsPath(image).name
    return volume_name(Path(name)) or name
