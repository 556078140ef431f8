"""What differs when a training starts from trained weights."""

from torch import nn


def freeze_batch_norm(network: nn.Module) -> None:
    """Otherwise a few patients' statistics soon replace the parent's, however low the learning rate."""

    def to_evaluation(layer: nn.Module, inputs: object) -> None:
        layer.eval()

    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.register_forward_pre_hook(to_evaluation)  # MONAI's trainer calls `train` before every step
