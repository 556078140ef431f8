"""The loss of lesion_seg."""

from torch import Tensor
from torch.nn import functional

from lungfusion.scans.lesion_grids import split_answer

VOXEL_WEIGHTS = {"chest": 20.0, "cube": 4.0}  # bring the mean over mostly easy voxels up to the size of the Dice loss
HEAD_WEIGHT = 0.2


class OutlineLoss:
    """Cross-entropy and Dice on both networks' voxels, and cross-entropy on the type and on being a lesion."""

    def __call__(self, logits: dict[str, Tensor], labels: dict[str, Tensor]) -> Tensor:
        cubes, types, is_lesion = split_answer(logits["cube"])
        loss = HEAD_WEIGHT * functional.binary_cross_entropy_with_logits(is_lesion, labels["is_lesion"])
        by_type = functional.cross_entropy(types, labels["type"], ignore_index=-1, reduction="none")
        loss = loss + HEAD_WEIGHT * by_type.mean()
        for name, voxels in (("chest", logits["chest"][:, 0]), ("cube", cubes)):
            known, target = (labels[name] >= 0).float(), labels[name].clamp(min=0)
            loss = loss + VOXEL_WEIGHTS[name] * functional.binary_cross_entropy_with_logits(voxels, target, known)
            loss = loss + (1 - soft_dice(voxels.sigmoid() * known, target)).mul(target.amax(dim=(1, 2, 3)) > 0.3).mean()
        return loss


def soft_dice(shares: Tensor, target: Tensor) -> Tensor:
    """For each sample. With squares below, it is best where the shares equal the target's, also in part voxels."""
    return (2 * (shares * target).sum(dim=(1, 2, 3)) + 1) / ((shares**2 + target**2).sum(dim=(1, 2, 3)) + 1)
