"""What one model made of a site's scans."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from lungfusion.detection.manifest import Manifest
from lungfusion.evaluation.figures import MAX_WIDTH, MIN_PATIENTS, Figures, figures, gains, group_rows, sensitivities
from lungfusion.evaluation.tally import Tally
from lungfusion.evaluation.truth import MASS


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    """As the user gave it."""
    manifest: Manifest
    tally: Tally
    baseline: Tally | None = None
    """The first model's, if this one is compared with it."""

    @cached_property
    def groups(self) -> list[Figures]:
        """The first is that of all scans."""
        return group_rows(figures, self.tally)

    @cached_property
    def gains(self) -> list[Figures]:
        return group_rows(gains, self.tally, self.baseline) if self.baseline else []

    @cached_property
    def metrics(self) -> dict[str, Any]:
        lesions, masses = len(self.tally.lesions), int((self.tally.lesions["size"] == MASS).sum())
        metrics = {"model": self.manifest.version, "threshold": self.manifest.operating_point.threshold}
        metrics |= _without_names(self.groups[0]) | {"nodules": lesions - masses, "masses": masses}
        curve = sensitivities(self.tally).to_dict("records") if lesions else []
        metrics["sensitivity_at"] = {f"{point['fp_per_scan']:g}": point["sensitivity"] for point in curve}
        return metrics | ({"gains": _without_names(self.gains[0])} if self.baseline else {})

    def table(self, rows: list[Figures]) -> pd.DataFrame:
        return pd.DataFrame([{"model": self.manifest.version} | row for row in rows])


def _without_names(row: Figures) -> Figures:
    return {key: value for key, value in row.items() if key not in ("by", "group")}


def with_interval(row: Figures, name: str) -> str:
    """Such as "0.92 (0.62 to 1.00)". A gain has its sign."""
    if row[name] is None:
        return "n/a"
    form = "+.2f" if name.endswith("_gain") else ".2f"
    return f"{row[name]:{form}} ({row[f'{name}_low']:{form}} to {row[f'{name}_high']:{form}})"


def verdict(row: Figures, name: str) -> str:
    """What a gain's interval shows."""
    if row[name] is None:
        return ""
    if row[f"{name}_low"] <= 0 <= row[f"{name}_high"]:
        return "cannot tell"
    return "better" if (row[name] > 0) != name.startswith("fp_") else "worse"


def size_notes(row: Figures) -> list[str]:
    """What to say of a sample that is too small to tell, or has nothing to find."""
    notes = [] if row["lesions"] else ["No lesion is labelled, so only false findings are measured."]
    if row["too_small"]:
        notes.append(
            f"This sample is too small to tell: it has {counted(row['lesions'], 'lesion')} in "
            f"{counted(row['patients'], 'patient')}. It takes {MIN_PATIENTS} patients, and enough lesions for the "
            f"sensitivity's interval to be under {MAX_WIDTH} wide. Read the intervals, not the figures."
        )
    return notes


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
