"""What every data set is reduced to, one volume at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from lungfusion.candidates.matching import DOUBTFUL_RIM_MM
from lungfusion.scans.lesion import Lesion
from lungfusion.scans.scan import Scan, Volume
from lungfusion.tables import XYZ, read_table

FINDING = [*XYZ, "diameter_mm"]
NODULE_DEFAULTS = {"agreement": 0, "type": -1, "sized": True}
"""How many readers marked it; its place in `LESION_TYPES`, or -1; and whether its diameter was given or is assumed."""


def no_findings() -> pd.DataFrame:
    return pd.DataFrame(columns=FINDING, dtype=float)


@dataclass(frozen=True)
class Case:
    scan: Scan
    patient_id: str
    kind: Literal["scan", "crop", "donor"] = "scan"
    """A whole scan; a crop around one nodule; or a crop with blending `weights`, to insert in scans."""
    nodules: pd.DataFrame = field(default_factory=no_findings)
    excluded: pd.DataFrame = field(default_factory=no_findings)
    """Findings on which a mark is neither right nor wrong."""
    candidates: pd.DataFrame | None = None
    """Points with a `class`. Without them the finder supplies its own."""
    weights: Volume | None = None
    non_nodules: pd.DataFrame = field(default_factory=no_findings)
    """Known negatives, trained on beside the finder's."""
    lesions: Sequence[Lesion] = ()
    """The outlines that are known, of nodules and of masses."""


@dataclass(frozen=True)
class Unused:
    """An input that gave no case: one that `failed`, or one that is rightly left out, such as a MIP."""

    reason: str
    failed: bool = False


Job = Callable[[], Iterable[Case | Unused]]
"""Reads a few cases. It may run in another process or on another machine."""


def ball_around(lesion: Lesion) -> list[float]:
    """A row of `FINDING` that holds all of a lesion, and its rim."""
    reach = np.linalg.norm(lesion.points - lesion.centre, axis=1).max() + DOUBTFUL_RIM_MM
    return [*lesion.centre, 2 * reach]


def by_series(table: pd.DataFrame) -> Callable[[str], pd.DataFrame]:
    """A look-up of each series' rows, which are none for a series that the table lacks."""
    rows = table.groupby("seriesuid").indices
    return lambda seriesuid: table.iloc[rows.get(seriesuid, [])]


@cache
def luna16_series() -> pd.DataFrame:
    """The official `subset` and the LIDC-IDRI `patient_id` of LUNA16's 888 series."""
    table = read_table(Path(__file__).with_name("luna16_series.csv"), ["seriesuid", "subset", "patient_id"])
    return table.set_index("seriesuid")
