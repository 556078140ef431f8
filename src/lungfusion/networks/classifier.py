"""What the rest of lungfusion expects of a network."""

from torch import Tensor

from lungfusion.networks.network import Network


class Classifier(Network):
    """Maps a batch of views to one nodule logit each, shape (batch, 1).

    One logit through a sigmoid is the papers' two-way softmax without its redundant half.
    """

    def decision_names(self) -> list[str]:
        """One name for each column of `decisions`. The last is always "final"."""
        return ["final"]

    def has_prefilter(self) -> bool:
        return False

    def prefilter(self, image: Tensor) -> Tensor:
        """A rough logit, shape (batch, 1), for a small part of the work if `has_prefilter`."""
        logits: Tensor = self(image)
        return logits

    def decisions(self, image: Tensor) -> Tensor:
        """Every logit that the network forms on the way to its answer, shape (batch, names)."""
        logits: Tensor = self(image)
        return logits
