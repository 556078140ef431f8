"""Fit MFMPF's fusion levels one after another, each on the frozen level below."""

from dataclasses import dataclass

import torch
from monai.engines import SupervisedTrainer
from torch import Tensor

from lungfusion.networks.mfmpf.hierarchy import MFMPF
from lungfusion.parallel import progress
from lungfusion.training.batches import DrawnBatches
from lungfusion.training.engine_parts import CosineSchedule, MixedPrecision, OnDevice, SummedCrossEntropy
from lungfusion.training.loading import batch_loader


@dataclass(eq=False, kw_only=True)
class FitFusionLevels:
    """`batches` come from patients that the slice networks never saw, so their scores are honest."""

    batches: DrawnBatches
    prepare_batch: OnDevice
    inferer: MixedPrecision
    rounds: int = 4
    """Passes over `batches`. Each draws its hard negatives by the one before."""
    steps: int = 400
    learning_rate: float = 0.01
    weight_decay: float = 0.1

    def __call__(self, network: MFMPF, device: torch.device) -> dict[str, float]:
        below, labels = self._slice_scores(network, device)
        losses = {}
        for name, level in network.fusion_levels().items():
            level.cpu()  # a few hundred weights, which a GPU would only slow
            SupervisedTrainer(
                device="cpu",
                max_epochs=1,
                train_data_loader=[
                    {"image": below[rows], "label": labels[rows]}
                    for rows in torch.randint(len(labels), (self.steps, 256))
                ],
                network=level,
                optimizer=torch.optim.AdamW(level.parameters(), weight_decay=self.weight_decay),
                loss_function=SummedCrossEntropy(level.groups),
                train_handlers=[CosineSchedule(self.learning_rate)],
                decollate=False,
            ).run()
            with torch.no_grad():
                below = level(below)
            losses[f"{name}_level_loss"] = float(SummedCrossEntropy()(below, labels))
        network.to(device)
        return losses

    @torch.no_grad()
    def _slice_scores(self, network: MFMPF, device: torch.device) -> tuple[Tensor, Tensor]:
        network.eval()
        loader, scores, labels = batch_loader(self.batches, device), [], []
        for number in progress(range(self.rounds), "fusion scores", self.rounds):
            self.batches.start_epoch(number)
            logits, rows = [], []
            for batch in loader:
                logits.append(self.inferer(self.prepare_batch(batch, device)[0], network.slice_level))
                labels.append(batch["label"].clone())
                rows.append(batch["row"].clone())
            scores.append(torch.cat(logits).cpu())
            self.batches.remember(torch.cat(rows), scores[-1].mean(dim=1))
        return torch.cat(scores), torch.cat(labels)
