"""The validation that picks lesion_seg's best epoch."""

from typing import Any

import torch
from ignite.metrics import Average, Metric, MetricsLambda
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import Tensor

from lungfusion.scans.lesion_grids import split_answer
from lungfusion.training.loading import batch_loader
from lungfusion.training.outline_loss import soft_dice
from lungfusion.training.patches import DrawnPatches, PatchesOnDevice


def build_outline_validator(
    *, patches: DrawnPatches, network: torch.nn.Module, inferer: Inferer
) -> SupervisedEvaluator | None:
    """Its key metric is the mean of both networks' Dice, on the same patches in every epoch."""
    if not patches.can_draw:
        return None
    device = next(network.parameters()).device
    search, outline = _mean_dice("chest"), _mean_dice("cube")
    return SupervisedEvaluator(
        device=device,
        val_data_loader=batch_loader(patches, torch.device("cpu")),  # without workers, so its hosts are loaded once
        prepare_batch=PatchesOnDevice(),
        network=network,
        inferer=inferer,
        key_val_metric={"val_dice": (search + outline) / 2},
        additional_metrics={"val_search_dice": search, "val_outline_dice": outline},
        decollate=False,
    )


def _mean_dice(name: str) -> Metric:
    def scores(output: dict[str, Any]) -> Tensor:
        """A row for each patch. One without a lesion scores 1 only if nothing is marked in it."""
        logits, label = output["pred"][name], output["label"][name]
        marked = (logits[:, 0] if name == "chest" else split_answer(logits)[0]) > 0
        dice = soft_dice((marked & (label >= 0)).float(), (label >= 0.5).float())
        return dice[label.amax(dim=(1, 2, 3)) >= 0, None]

    return MetricsLambda(float, Average(scores))
