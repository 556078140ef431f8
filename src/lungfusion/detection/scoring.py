"""How much work a candidate gets: a glance for all, the network for the doubtful, and mirrors for the likely."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Decide = Callable[[Tensor], Tensor]
"""From windowed views to logits, shape (batch, decisions). The last decision is final."""
RAMP = 0.5  # each stage fades in over this many logits, so that rounding cannot make a score jump


@dataclass(frozen=True, kw_only=True)
class Looks:
    """The cuts are uncalibrated logits. With both stages off, this is the network as its paper has it."""

    glance: bool = False
    glance_cut: float = -4.0
    mirrors: bool = False
    mirror_cut: float = -1.0

    def decisions(self, image: Tensor, glance: Decide, decide: Decide, columns: int) -> Tensor:
        """A candidate that the glance dismisses has that one logit in all its `columns`."""
        if not self.glance:
            return self.mirrored(image, decide)
        glanced = glance(image)
        logits = glanced.repeat(1, columns)
        if (rows := glanced[:, 0] > self.glance_cut).any():
            logits[rows] = self.mirrored(image[rows], decide)
        logits[:, -1] = self.after_glance(glanced[:, 0], logits[:, -1])
        return logits

    def after_glance(self, glanced: Tensor, final: Tensor) -> Tensor:
        return glanced.lerp(final, _share(glanced, self.glance_cut))

    def mirrored(self, image: Tensor, decide: Decide) -> Tensor:
        """Above the cut, the mean over the image and three mirror images of it."""
        logits = decide(image)
        if self.mirrors and (rows := logits[:, -1] > self.mirror_cut).any():
            first, likely = logits[rows], image[rows]
            # Cubes turn over in z too. A stack of slices has no z, so each slice is mirrored within itself.
            flips = [(2, 3), (2, 4), (3, 4)] if image.ndim == 5 else [(2,), (3,), (2, 3)]
            others = decide(torch.cat([likely.flip(axes) for axes in flips])).unflatten(0, (len(flips), -1))
            mean = (first + others.sum(dim=0)) / (1 + len(flips))
            logits[rows] = first.lerp(mean, _share(first[:, -1:], self.mirror_cut))
        return logits


ONE_LOOK = Looks()


def _share(logits: Tensor, cut: float) -> Tensor:
    return ((logits - cut) / RAMP).clamp(0, 1)
