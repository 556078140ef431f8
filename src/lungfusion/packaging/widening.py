"""The same function in a form that a CPU runs faster, for a network's graphs."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from lungfusion.networks.msh_cnn import Convolution, GradualIntegration


def widened(network: nn.Module) -> nn.Module:
    """A copy for inference. A convolution to 15 channels takes half as long again as one to 16."""
    network = deepcopy(network)
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is GradualIntegration:
                setattr(parent, name, _WideIntegration(child))
    return network.eval()


class _WideIntegration(nn.Module):
    """Each stage gives one more channel, of zeros, and the next scale is added to that in place of being joined."""

    def __init__(self, narrow: GradualIntegration) -> None:
        super().__init__()
        self.order, self.stages = narrow.order, nn.ModuleList([narrow.first, narrow.second])
        for stage in (narrow.first, narrow.second):
            width = stage[-1].get_parameter("0.weight").shape[1]
            wide = Convolution(width, width)
            wide.load_state_dict({key: _with_zeros(value) for key, value in stage[-1].state_dict().items()})
            stage[-1] = wide
        self.last_channel = torch.eye(width)[-1].view(1, -1, 1, 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        features, *blocks = (image[:, scale : scale + 1] for scale in self.order)
        for stage, block in zip(self.stages, blocks, strict=True):
            features = stage(features) + block * self.last_channel
        return features


def _with_zeros(weights: Tensor) -> Tensor:
    return functional.pad(weights, [0, 0] * (weights.ndim - 1) + [0, 1]) if weights.ndim else weights
