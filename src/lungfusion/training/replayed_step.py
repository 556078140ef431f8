"""A trainer's whole step, optimiser included, as one CUDA graph. These small networks otherwise wait for Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from monai.engines import SupervisedTrainer
from torch import Tensor

from lungfusion.errors import InputError
from lungfusion.networks.replay import Replayed


class ReplayedStep:
    """An `iteration_update` for MONAI's trainer. Events within an iteration, such as `LOSS_COMPLETED`, never fire."""

    def __init__(self) -> None:
        self._replayed: Replayed | None = None

    def __call__(self, trainer: SupervisedTrainer, batch: Any) -> dict[str, Tensor]:
        device, groups = trainer.state.device, trainer.optimizer.param_groups
        if self._replayed is None:
            if not all(group.get("fused") for group in groups) or trainer.amp:
                raise InputError("cuda_graph: needs a fused optimizer and no `amp`; set it to false")
            self._rates = [torch.zeros((), device=device) for _ in groups]
            self._replayed = Replayed(partial(self._step, trainer), device)
        for rate, group in zip(self._rates, groups, strict=True):
            rate.fill_(group["lr"])
        image, label = trainer.prepare_batch(batch, device, trainer.non_blocking)
        logits, loss = self._replayed(image, label)
        return {"image": image, "label": label, "pred": logits, "loss": loss}

    def _step(self, trainer: SupervisedTrainer, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        trainer.network.train()
        trainer.optimizer.zero_grad()
        logits = trainer.inferer(image, trainer.network)
        loss = trainer.loss_function(logits, label).mean()
        loss.backward()
        with _rates_on_device(trainer.optimizer.param_groups, self._rates):
            trainer.optimizer.step()
        return logits.detach(), loss.detach()


@contextmanager
def _rates_on_device(groups: list[dict[str, Any]], rates: list[Tensor]) -> Iterator[None]:
    """A graph would keep a plain number for ever. Schedules and checkpoints still see plain numbers."""
    plain = [{"lr": group["lr"], "capturable": False} for group in groups]
    for group, rate in zip(groups, rates, strict=True):
        group |= {"lr": rate, "capturable": True}
    yield
    for group, settings in zip(groups, plain, strict=True):
        group |= settings
