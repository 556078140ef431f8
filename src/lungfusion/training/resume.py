"""What a training keeps after each epoch, so that a rerun ends with the same weights."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from lungfusion.files import atomic


@dataclass
class Checkpoint:
    network: dict[str, Any]
    optimizer: dict[str, Any]
    negative_scores: torch.Tensor
    history: list[dict[str, float]] = field(default_factory=list)
    """One row of metrics for each finished epoch."""
    best_network: dict[str, Any] | None = None
    best_metric: float = float("-inf")
    best_epoch: int = 0
    run_id: str = ""

    def save(self, folder: Path) -> None:
        save_tensors(vars(self), folder / "checkpoint.pt")

    @classmethod
    def load(cls, folder: Path) -> Checkpoint | None:
        path = folder / "checkpoint.pt"
        return cls(**torch.load(path, map_location="cpu", weights_only=True)) if path.is_file() else None


def save_tensors(content: dict[str, Any], path: Path) -> None:
    # Through an open file, because torch.save would put the temporary name in the bytes.
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(content, file)
