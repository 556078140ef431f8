"""How a model's logits become probabilities and findings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from lungfusion.scans.scan import Array

LINEAR_LOGITS = 12.0


@dataclass(frozen=True)
class OperatingPoint:
    """Platt scaling, and the probability above which a mark is a finding."""

    slope: float = 1.0
    intercept: float = 0.0
    threshold: float = 0.5

    def probability(self, logits: ArrayLike) -> Array:
        """Strictly monotone: extreme logits are compressed before float64 would round them to 0 or 1."""
        scaled = self.slope * np.asarray(logits, float) + self.intercept
        excess = np.maximum(np.abs(scaled) - LINEAR_LOGITS, 0)
        scaled -= np.sign(scaled) * (excess - np.log1p(excess))
        return 1 / (1 + np.exp(-scaled))

    def logit(self, probability: float) -> float:
        """The logit that has this probability, short of the extremes."""
        odds = np.clip(special.logit(probability), -LINEAR_LOGITS, LINEAR_LOGITS)
        return float((odds - self.intercept) / self.slope)
