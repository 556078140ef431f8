"""Test whether recent values of each field could have come from where the reference's did.

Each cut parts a field's values in two, and Fisher's exact test asks whether recent scans fall on one side more often
than the reference's. The cuts come from both samples together, so the test stays exact, with ties and with few scans.
Bonferroni's correction over the cuts and the fields bounds the chance of a false alarm.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import hypergeom

from lungfusion.monitoring.fields import FIELDS

FALSE_ALARMS = 0.02  # at most, over all fields
MIN_SHARE = 0.1  # of the scans; thousands of them make the least change significant
CUT_QUANTILES = (0.02, 0.05, *(tenth / 10 for tenth in range(1, 10)), 0.95, 0.98)


@dataclass(frozen=True)
class Shift:
    """The shares of the scans whose value lies over the `cut`, or for a name is the `cut`."""

    cut: Any
    recent_share: float
    reference_share: float
    p: float
    """After the correction."""

    @property
    def moved(self) -> bool:
        return self.p <= FALSE_ALARMS and round(abs(self.recent_share - self.reference_share), 9) >= MIN_SHARE


def find_shifts(
    recent: Mapping[str, Sequence[Any]],
    reference: Mapping[str, Sequence[Any]],
    series_per_study: tuple[float, float] = (1, 1),
) -> dict[str, Shift]:
    """Each field's plainest shift. A field that one side lacks, or that has one value throughout, has none."""
    tested = {
        name: shifts
        for name, field in FIELDS.items()
        if recent[name] and reference[name]
        if (shifts := _shifts(recent[name], reference[name], field.kind == "name", series_per_study))
    }
    plainest = {}
    for name, shifts in tested.items():
        by_chance = sorted(shifts, key=lambda shift: shift.p)
        corrected = [replace(shift, p=min(shift.p * len(shifts) * len(tested), 1)) for shift in by_chance]
        plainest[name] = next((shift for shift in corrected if shift.moved), corrected[0])
    return plainest


def _shifts(
    recent: Sequence[Any], reference: Sequence[Any], is_name: bool, series_per_study: tuple[float, float]
) -> list[Shift]:
    pooled = np.array([*recent, *reference])
    cuts = _commonest(pooled.tolist()) if is_name else _steps(pooled)
    if not cuts:
        return []
    sides = np.array([pooled == cut if is_name else pooled > cut for cut in cuts])
    shares = sides[:, : len(recent)].mean(axis=1), sides[:, len(recent) :].mean(axis=1)
    studies = np.ceil(np.divide([len(recent), len(reference)], series_per_study))
    ours, theirs = (np.rint(share * count) for share, count in zip(shares, studies, strict=True))
    drawn = (studies.sum(), ours + theirs, studies[0])
    chances = 2 * np.minimum(hypergeom.cdf(ours, *drawn), hypergeom.sf(ours - 1, *drawn))
    return [Shift(*each) for each in zip(cuts, shares[0].tolist(), shares[1].tolist(), chances.tolist(), strict=True)]


def _commonest(names: list[str]) -> list[str]:
    counts = Counter(names)
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return ranked[1:] if len(ranked) <= 2 else ranked[: len(CUT_QUANTILES)]  # of two, one is the other's rest


def _steps(values: Any) -> list[float]:
    distinct = np.unique(values)
    cuts = distinct if len(distinct) <= len(CUT_QUANTILES) else np.quantile(values, CUT_QUANTILES, method="lower")
    # The highest value has nothing over it, so its cut goes below it.
    return np.unique(np.minimum(cuts, distinct[-2])).tolist() if len(distinct) > 1 else []
