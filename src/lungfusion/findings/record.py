"""What became of one scan, or of an input that gave none: a row of `scans.csv`."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from lungfusion.candidates.lungs import Lungs
from lungfusion.scans.entry import Status
from lungfusion.scans.scan import Scan
from lungfusion.tables import read_table

NOISE_SLICES = 8
NOISE_LAG = 3  # pixels, beyond which a kernel no longer ties neighbours together
NOISE_WINDOW = 9
SOFT_TISSUE_HU = (-150, 150)
MIN_NOISE_SAMPLES = 200
MAD_TO_SD = 1.4826


@dataclass(frozen=True, kw_only=True)
class Record:
    """What is not known is empty or None. Only a scan that was searched has a number of findings."""

    seriesuid: str
    source: str
    status: Status
    reason: str = ""
    cautions: str = ""
    findings: int | None = None
    model: str = ""
    threshold: float | None = None
    maker: str = ""
    kernel: str = ""
    thickness_mm: float | None = None
    noise_hu: float | None = None
    lung_volume_ml: float | None = None
    top_probability: float | None = None


RECORD_COLUMNS = [field.name for field in fields(Record)]


def read_records(path: Path) -> list[Record]:
    """The rows of a `scans.csv`."""
    numbers = [field.name for field in fields(Record) if field.default is None]
    blank = [field.name for field in fields(Record) if field.default is not MISSING] + ["source"]
    table = read_table(path, RECORD_COLUMNS, allow_empty=True, numbers=numbers, may_be_blank=blank)
    rows = table.astype({"findings": "Int64"}).astype(object).where(table.notna(), None).to_dict("records")
    return [Record(**{str(column): value for column, value in row.items()}) for row in rows]


def describe_scan(scan: Scan, lungs: Lungs | None) -> dict[str, Any]:
    """The fields of a record that no model has a say in."""
    return {
        "maker": scan.acquisition.maker,
        "kernel": scan.acquisition.kernel,
        "thickness_mm": round(scan.thickness_mm, 3),
        "noise_hu": _noise_hu(scan, lungs),
        "lung_volume_ml": float(round(lungs.volume_ml)) if lungs else None,
    }


def _noise_hu(scan: Scan, lungs: Lungs | None) -> float | None:
    """A robust standard deviation in the fat, muscle and blood between and beside the lungs."""
    if lungs:
        low, high = lungs.mask.bounds()
        scan = scan.around((low + high) / 2, (high - low) / 2)
    planes = scan.hu[np.linspace(0, len(scan.hu) - 1, NOISE_SLICES + 2).astype(int)[1:-1]].astype(np.float32)
    mean = ndimage.uniform_filter(planes, (1, NOISE_WINDOW, NOISE_WINDOW))
    soft = (mean > SOFT_TISSUE_HU[0]) & (mean < SOFT_TISSUE_HU[1])
    steps = (planes[..., NOISE_LAG:] - planes[..., :-NOISE_LAG])[soft[..., NOISE_LAG:] & soft[..., :-NOISE_LAG]]
    if len(steps) < MIN_NOISE_SAMPLES:
        return None
    dither = np.random.default_rng(0).uniform(-0.5, 0.5, len(steps))  # or the median would move in whole HU
    return round(float(MAD_TO_SD * np.median(np.abs(steps + dither)) / np.sqrt(2)), 1)
