"""How much work a candidate gets: a prefilter for all, the network for the doubtful, flips for the likely."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Decide = Callable[[Tensor], Tensor]
"""From windowed views to logits, shape (batch, decisions). The last decision is final."""
RAMP = 0.5  # each step fades in over this many logits, so that rounding cannot make a score jump


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """A bundle's `configs/scoring.yaml`. With both steps off, this is the network as its paper has it."""

    candidates_per_scan: int = 400
    prefilter: bool = False
    prefilter_threshold: float = -4.0
    prefilter_flips: bool = False
    flip_averaging: bool = False
    flip_threshold: float = -1.0

    def decisions(self, image: Tensor, prefilter: Decide, network: Decide, columns: int) -> Tensor:
        """A candidate that the prefilter dismisses has that one logit in all its `columns`."""
        if not self.prefilter:
            return self._flip_averaged(image, network)
        rough = self._rough(image, prefilter)
        logits, rough = rough.repeat(1, columns), rough[:, 0]
        if (rows := rough > self.prefilter_threshold).any():
            logits[rows] = self._flip_averaged(image[rows], network)
        logits[:, -1] = rough.lerp(logits[:, -1], _share(rough, self.prefilter_threshold))
        return logits

    def _rough(self, image: Tensor, prefilter: Decide) -> Tensor:
        """A small network changes its mind with the flip, so a candidate is dismissed only if each of them agrees."""
        logits = prefilter(image)
        if self.prefilter_flips and (rows := logits[:, 0] < self.prefilter_threshold + RAMP).any():
            logits[rows] = logits[rows].maximum(_flipped(image[rows], prefilter).amax(dim=0))
        return logits

    def _flip_averaged(self, image: Tensor, network: Decide) -> Tensor:
        """Above its threshold, the mean over the image and three flips of it."""
        logits = network(image)
        if self.flip_averaging and (rows := logits[:, -1] > self.flip_threshold).any():
            first, others = logits[rows], _flipped(image[rows], network)
            mean = (first + others.sum(dim=0)) / (1 + len(others))
            logits[rows] = first.lerp(mean, _share(first[:, -1:], self.flip_threshold))
        return logits


def _flipped(image: Tensor, decide: Decide) -> Tensor:
    """The logits of three flips, shape (flips, batch, decisions)."""
    # Cubes turn over in z too. A stack of slices has no z, so each slice is flipped within itself.
    flips = [(2, 3), (2, 4), (3, 4)] if image.ndim == 5 else [(2,), (3,), (2, 3)]
    return decide(torch.cat([image.flip(axes) for axes in flips])).unflatten(0, (len(flips), -1))


def _share(logits: Tensor, threshold: float) -> Tensor:
    return ((logits - threshold) / RAMP).clamp(0, 1)
