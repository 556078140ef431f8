"""The pieces that the configs hand to MONAI's trainer and evaluator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.engines import PrepareBatch
from monai.inferers import Inferer
from monai.transforms import Compose
from torch import Tensor, nn
from torch.nn import functional

from lungfusion.datasets.resident import Resident
from lungfusion.networks.devices import has_fast_bfloat16
from lungfusion.scans.crops import upload
from lungfusion.training.batches import DrawnBatches
from lungfusion.transforms.batch import Batch

WARM_UP_SHARE = 0.04


@dataclass(eq=False)
class OnDevice(PrepareBatch):
    """Move a batch's blocks to the device, and run `preprocessing` there."""

    preprocessing: Compose
    resident: Resident | None = None

    def __call__(  # type: ignore[override]
        self, batchdata: Batch, device: torch.device, non_blocking: bool = False
    ) -> tuple[Tensor, Tensor]:
        blocks = batchdata["blocks"].to(device, self.resident.voxels if self.resident else None)
        moved = {"blocks": blocks, "label": upload(batchdata["label"], device)}
        batch: Any = self.preprocessing.set_random_state(batchdata["seed"] + 1)(batchdata | moved)
        return batch["image"].as_subclass(Tensor), batch["label"]


@dataclass(eq=False)
class MixedPrecision(Inferer):
    """bfloat16 where the CPU or GPU has it. It needs no loss scaling, so MONAI's CUDA-only `amp` stays off."""

    enabled: bool = True

    def __call__(self, inputs: Any, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`inputs` is a tensor, or a dict of them for a network that answers with a dict in float32."""
        device = (inputs if isinstance(inputs, Tensor) else next(iter(inputs.values()))).device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.enabled and has_fast_bfloat16(device)):
            outputs = network(inputs)
        return outputs.float() if isinstance(outputs, Tensor) else outputs


@dataclass(eq=False)
class SummedCrossEntropy:
    """Cross-entropy of `modules` modules that decide side by side. As a sum, it gives each its own gradient."""

    modules: int = 1

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, labels.expand_as(logits)) * self.modules


@dataclass(eq=False)
class CosineSchedule:
    """A short warm-up to `peak`, then a cosine to zero. It follows from the iteration alone, so it resumes."""

    peak: float

    def attach(self, trainer: Any) -> None:
        @trainer.on(Events.ITERATION_STARTED)
        def set_rate() -> None:
            done = (trainer.state.iteration - 0.5) / (trainer.state.max_epochs * trainer.state.epoch_length)
            for group in trainer.optimizer.param_groups:
                group["lr"] = self.peak * min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)


@dataclass(eq=False)
class HardNegativeMining:
    """Tell the batches which epoch it is and what the network made of each candidate."""

    batches: DrawnBatches

    def attach(self, trainer: Engine) -> None:
        rows: list[Tensor] = []
        logits: list[Tensor] = []
        state: Any = trainer.state
        trainer.add_event_handler(Events.EPOCH_STARTED, lambda: self.batches.start_epoch(state.epoch))

        @trainer.on(Events.ITERATION_COMPLETED)
        def collect() -> None:
            rows.append(state.batch["row"].clone())
            logits.append(state.output["pred"].detach().mean(dim=1))

        @trainer.on(Events.EPOCH_COMPLETED)
        def remember() -> None:
            self.batches.remember(torch.cat(rows), torch.cat(logits).cpu())
            rows.clear()
            logits.clear()


def distribute(network: nn.Module, device: torch.device) -> nn.Module:
    """Join the process group that torchrun set up, and average gradients across it."""
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return nn.parallel.DistributedDataParallel(network, device_ids=[device] if device.type == "cuda" else None)
