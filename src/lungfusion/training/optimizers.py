"""Adam, as in the papers, and Muon, which gets much further on a small budget."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lungfusion.errors import unknown_name

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ADAM_UPDATE_SIZE = 0.2  # Adam's typical step, so that one learning rate serves both


def build_optimizer(kind: str, network: nn.Module, learning_rate: float, weight_decay: float) -> torch.optim.Optimizer:
    """ "adam" adds `weight_decay` to the gradient as L2; "adamw" and "muon" shrink the weights by it."""
    settings: dict[str, Any] = {"lr": learning_rate, "weight_decay": weight_decay, "fused": True}
    match kind:
        case "adam":
            return torch.optim.Adam(network.parameters(), **settings)
        case "adamw":
            return torch.optim.AdamW(network.parameters(), **settings)
        case "muon":
            return ConvolutionMuon(network, **settings)
    raise unknown_name("optimizer", kind, ["adam", "adamw", "muon"])


class ConvolutionMuon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for convolutions, and AdamW for the rest.

    PyTorch's own Muon takes only plain matrices. Each group of a convolution is one matrix here, so
    grouped networks are still trained apart.
    """

    def __init__(self, network: nn.Module, **settings: Any) -> None:
        super().__init__(network.parameters(), **settings)
        self._convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)]

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        for layer in self._convolutions:
            weight, gradient = layer.weight, layer.weight.grad
            assert gradient is not None
            state = self.state[weight]
            if not state:
                state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            matrices = ahead.reshape(layer.groups, len(weight) // layer.groups, -1)
            size = ADAM_UPDATE_SIZE * max(matrices.shape[1:]) ** 0.5
            weight.mul_(1 - rate * decay).sub_(_orthogonalised(matrices).view(weight.shape) * (rate * size))
            weight.grad = None  # so that AdamW passes over it
        return super().step(closure)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near to 1."""
    first, second, third = NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=second, alpha=third), matrices, beta=first
        )
    return matrices
