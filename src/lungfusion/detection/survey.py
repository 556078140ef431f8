"""What the networks said of a scan, and what of it is reported."""

from dataclasses import dataclass, field

import pandas as pd

from lungfusion.findings.outline import Outline
from lungfusion.scans.scan import Array
from lungfusion.tables import XYZ


@dataclass(frozen=True)
class Survey:
    """The finder's `candidates` have a rough `diameter_mm`. Supplied ones have none, and no search for masses."""

    candidates: pd.DataFrame
    decisions: Array
    """Each candidate's logits. The last is final."""
    masses: list[Outline] = field(default_factory=list)

    @property
    def points(self) -> Array:
        return self.candidates[XYZ].to_numpy(float)

    @property
    def is_supplied(self) -> bool:
        return "diameter_mm" not in self.candidates


@dataclass(frozen=True)
class Marks:
    table: pd.DataFrame
    """Each mark's position, `logit` and whether it `is_finding`. The index is the candidate's; a mass's is below 0."""
    outlines: dict[int, Outline]
    """Of the findings that merging has outlined, by the same index."""
