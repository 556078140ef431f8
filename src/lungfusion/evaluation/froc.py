"""FROC and CPM by the rules of LUNA16's evaluation script."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lungfusion.candidates.matching import balls, inside
from lungfusion.scans.scan import Array
from lungfusion.tables import XYZ

RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)
MAX_MARKS_PER_SCAN = 100
RESAMPLES = 1000
SIZE_EDGES_MM = (0, 6, 10, 20, np.inf)


@dataclass(frozen=True, eq=False)
class Froc:
    """Marks matched to nodules. `unit` says which scan, or which patient's crops, a row is resampled with."""

    nodules: pd.DataFrame
    """With the `score` of each nodule's best mark, which is -inf if it has none."""
    false_positives: pd.DataFrame
    scans: int
    counts: dict[str, int]
    crop_units: int = 0
    patients: Array | None = None
    """Each scan's patient, numbered from 0. Without them each scan is a patient of its own."""

    def with_crops(self, crops: pd.DataFrame, patients: Array) -> Froc:
        """Add scored nodules from crops. They count for sensitivity, and false positives stay per whole scan."""
        units, names = pd.factorize(patients)
        nodules = pd.concat([self.nodules, crops.assign(unit=self.scans + units)])
        return replace(self, nodules=nodules, crop_units=len(names))

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array, Array]:
        """Marks by falling score: their units, whether they are hits, the ends of ties, and the scores there."""
        found = self.nodules[np.isfinite(self.nodules.score)]
        scores = np.concatenate([found.score, self.false_positives.score])
        order = np.argsort(-scores, kind="stable")
        units = np.concatenate([found.unit, self.false_positives.unit]).astype(int)[order]
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf) != 0)
        return units, order < len(found), ends, scores[order][ends]

    @cached_property
    def _nodule_units(self) -> Array:
        return self.nodules.unit.to_numpy(int)

    def _counts(self, weights: Array) -> tuple[Array, Array]:
        units, is_hit, ends, _ = self._steps
        counted = weights[units]
        found = np.cumsum(counted * is_hit)[ends]
        return np.cumsum(counted)[ends] - found, found

    def sensitivities(self, rates: Sequence[float] | Array = RATES, weights: Array | None = None) -> Array:
        """At these false positives a scan. Counts are interpolated, not rates, so no rounding picks a step's side."""
        weights = np.ones(self.scans + self.crop_units, int) if weights is None else weights
        false, found = self._counts(weights)
        nodules = weights[self._nodule_units].sum()
        return np.interp(np.multiply(rates, weights[: self.scans].sum()), np.r_[0, false], np.r_[0, found]) / (
            nodules or 1
        )

    def cpm(self, weights: Array | None = None) -> float:
        return float(self.sensitivities(weights=weights).mean())

    def curve(self) -> pd.DataFrame:
        """The curve's corners, as the official script writes them."""
        false, found = self._counts(np.ones(self.scans + self.crop_units, int))
        corner = np.ones(len(false), bool)
        corner[1:-1] = (np.diff(false, 2) != 0) | (np.diff(found, 2) != 0)
        columns = {"fp_per_scan": false / self.scans, "sensitivity": found / max(len(self.nodules), 1)}
        return pd.DataFrame(columns | {"threshold": self._steps[3]})[corner]

    def resamples(self) -> Iterator[Array]:
        """How often each unit is drawn, in each seeded resample of patients that has a nodule.

        Equal data give equal draws.
        """
        rng = np.random.default_rng(0)
        has_nodule = np.unique(self._nodule_units)
        patients = np.arange(self.scans) if self.patients is None else self.patients

        def draw(count: int) -> Array:
            return np.bincount(rng.integers(count, size=count), minlength=count) if count else np.zeros(0, int)

        for _ in range(RESAMPLES):
            weights = np.concatenate([draw(int(patients.max(initial=-1)) + 1)[patients], draw(self.crop_units)])
            if weights[has_nodule].any() or not len(has_nodule):
                yield weights

    @cached_property
    def band(self) -> pd.DataFrame:
        """The 95% band of sensitivity on a fine grid of rates, with the CPM's interval in `attrs`."""
        rates = 2.0 ** np.linspace(-3, 3, 49)
        samples = np.array([self.sensitivities(rates, weights) for weights in self.resamples()])
        low, high = np.percentile(samples, [2.5, 97.5], axis=0)
        band = pd.DataFrame({"fp_per_scan": rates, "sensitivity": self.sensitivities(rates), "low": low, "high": high})
        band.attrs["cpm"] = np.percentile(samples[:, np.isin(rates, RATES)].mean(axis=1), [2.5, 97.5]).tolist()
        return band

    def threshold_at(self, rate: float) -> float:
        """A score that about `rate` false positives a scan exceed."""
        scores = np.sort(self.false_positives.score.to_numpy())[::-1]
        allowed = round(rate * self.scans)
        if allowed >= len(scores):
            everything = self._steps[3]
            return float(np.nextafter(everything[-1], -np.inf)) if len(everything) else 0.0
        return float(scores[max(allowed - 1, 0) : allowed + 1].mean())

    def above(self, threshold: float) -> dict[str, float]:
        return {
            "sensitivity": float((self.nodules.score > threshold).sum() / max(len(self.nodules), 1)),
            "fp_per_scan": float((self.false_positives.score > threshold).sum() / self.scans),
        }

    def by_size(self, threshold: float) -> pd.DataFrame:
        names = [f"{low}-{high} mm".replace("-inf", "+") for low, high in pairwise(SIZE_EDGES_MM)]
        sizes = pd.cut(
            self.nodules.diameter_mm.where(self.nodules.diameter_mm > 0, 10), SIZE_EDGES_MM, right=False, labels=names
        )
        found = (self.nodules.score > threshold).groupby(sizes.to_numpy(), observed=True)
        table = found.agg(nodules="size", found="sum", sensitivity="mean")
        return table.reindex([name for name in names if name in table.index]).rename_axis("size").reset_index()

    def summary(self) -> dict[str, Any]:
        found = int(np.isfinite(self.nodules.score).sum())
        return {
            "cpm": self.cpm(),
            "cpm_low": self.band.attrs["cpm"][0],
            "cpm_high": self.band.attrs["cpm"][1],
            "sensitivity_at": {
                f"{rate:g}": float(value) for rate, value in zip(RATES, self.sensitivities(), strict=True)
            },
            "scans": self.scans,
            "nodules": len(self.nodules),
            "true_positives": found,
            "false_positives": len(self.false_positives),
            "false_negatives": len(self.nodules) - found,
            **self.counts,
        }


def match(
    marks: pd.DataFrame,
    nodules: pd.DataFrame,
    excluded: pd.DataFrame,
    scans: Sequence[Any],
    key: str,
    limit: float = MAX_MARKS_PER_SCAN,
) -> Froc:
    """Match `marks`, which have a `score`, on the listed `scans`. `key` is the column that names a row's scan.

    Only a scan's best `limit` marks count.
    """
    listed = pd.Index(scans)
    marks, nodules, excluded = (
        table.assign(unit=listed.get_indexer(table[key])) for table in (marks, nodules, excluded)
    )
    unlisted = int((marks.unit < 0).sum())
    nodules = nodules[nodules.unit >= 0]
    points, scores = marks[XYZ].to_numpy(float), marks.score.to_numpy(float)
    nodule_rows, excluded_rows = nodules.groupby("unit").indices, excluded.groupby("unit").indices
    nodule_balls, excluded_balls = balls(nodules), balls(excluded)
    best, false = np.full(len(nodules), -np.inf), np.zeros(len(marks), bool)
    counts = {"marks": 0, "ignored_on_excluded": 0, "ignored_repeats": 0}
    for unit, rows in marks.groupby("unit").indices.items():
        if unit < 0:
            continue
        if len(rows) > limit:
            rows = rows[scores[rows] > np.sort(scores[rows])[-int(limit) - 1]]
        here = nodule_rows.get(unit, [])
        on_nodule = inside(points[rows], nodule_balls[here])
        best[here] = np.where(on_nodule, scores[rows, None], -np.inf).max(axis=0, initial=-np.inf)
        rest = rows[~on_nodule.any(axis=1)]
        on_excluded = inside(points[rest], excluded_balls[excluded_rows.get(unit, [])]).any(axis=1)
        false[rest[~on_excluded]] = True
        counts["marks"] += len(rows)
        counts["ignored_on_excluded"] += int(on_excluded.sum())
        counts["ignored_repeats"] += int(on_nodule.sum() - on_nodule.any(axis=0).sum())
    counts |= {"marks_over_limit": len(marks) - unlisted - counts["marks"], "marks_on_unlisted_scans": unlisted}
    counts["scans_without_marks"] = len(listed) - marks.unit[marks.unit >= 0].nunique()
    return Froc(nodules.assign(score=best), marks[false], len(listed), counts)
