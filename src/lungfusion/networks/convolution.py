"""A 3D convolution that trains faster on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class PaddedConv3d(nn.Conv3d):
    """`Conv3d` that keeps a volume's size at stride 1, with the same results.

    oneDNN's fast AVX2 kernel for the weights' gradient takes no padding, and its fallback is three
    times slower. So the input is padded for that step alone.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2)

    def forward(self, features: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self._gains(features):
            return self._train_padded(features)
        return self._conv_forward(features, self.weight, self.bias)

    @torch.jit.unused
    def _gains(self, features: Tensor) -> bool:
        in_float32 = features.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        return self.training and in_float32 and self.kernel_size[0] == 3 and self.in_channels > 1

    @torch.jit.unused
    def _train_padded(self, features: Tensor) -> Tensor:
        convolved: Tensor = _Convolve.apply(features, self.weight, self.bias, self.stride)
        return convolved


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, ...]) -> Tensor:
        context.save_for_backward(features, weight)
        context.stride = stride
        return functional.conv3d(features, weight, bias, stride, padding=1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = context.saved_tensors

        def gradients(inputs: Tensor, padding: int, wanted: list[bool]) -> Any:
            geometry = (context.stride, [padding] * 3, [1] * 3, False, [0] * 3, 1)
            return torch.ops.aten.convolution_backward(gradient, inputs, weight, [len(weight)], *geometry, wanted)

        by_features, _, _ = gradients(features, 1, [context.needs_input_grad[0], False, False])
        _, by_weight, by_bias = gradients(functional.pad(features, [1] * 6), 0, [False, True, True])
        return by_features, by_weight, by_bias, None
