"""Intervals by patient that stay honest on small samples.

A plain bootstrap says "100% to 100%" of three lesions found in three. Here each draw gives every patient a random
weight (the Bayesian bootstrap), and adds one more patient, who is the worst case for the lower bound and the best for
the upper. With one lesion a patient, that is Clopper and Pearson's exact interval, and for two models the sign test.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from lungfusion.scans.scan import Array

DRAWS = 2000
CONFIDENCE = 0.975  # of each bound, so 95% of the interval


@dataclass(frozen=True)
class Sample:
    """One value for each lesion or scan."""

    values: pd.Series
    patients: pd.Series
    """Whose each value is, numbered from 0, under the same index."""
    limits: tuple[float, float] | None = None
    """What a value can be. Without them it is a count or an error: from 0, and without an upper limit."""

    def minus(self, other: Sample) -> Sample:
        """The differences, where both have a value."""
        differences = (self.values - other.values).dropna()
        reach = self.limits[1] - self.limits[0] if self.limits else np.abs(differences.to_numpy()).max(initial=1)
        return Sample(differences, self.patients, (-reach, reach))

    def mean(self, confidence: float = CONFIDENCE) -> Array | None:
        """The mean, and its lower and upper bound."""
        if (values := self.values.dropna()).empty:
            return None
        patients = pd.factorize(self.patients[values.index])[0]
        sums, counts = np.bincount(patients, values), np.bincount(patients)
        limits = self.limits or (0, 2 * values.max() + 1)  # counts and errors have long tails
        return estimate(lambda weights: weights @ sums / (weights @ counts), counts, limits, confidence)


def estimate(
    figure: Callable[[Array], float | Array], counts: Array, limits: tuple[float, float], confidence: float = CONFIDENCE
) -> Array:
    """The figure, and its lower and upper bound.

    `figure` takes a weight for each patient. It is a mean over things of which the patients have `counts`.
    """
    weights, extra = _weights(len(counts))
    value, drawn = figure(np.ones(len(counts))), np.array([figure(each) for each in weights]).T
    share = extra / (extra + weights @ counts / counts[counts > 0].mean())
    low, high = (
        np.quantile(drawn + share * (limit - drawn), level, axis=-1)
        for limit, level in zip(limits, (1 - confidence, confidence), strict=True)
    )
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])


@lru_cache(4)
def _weights(patients: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    extra = rng.standard_exponential(DRAWS)
    return rng.standard_exponential((DRAWS, patients)), extra
