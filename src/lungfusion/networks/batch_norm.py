"""Batch norm that stays fast on a CPU when there are few channels."""

from typing import Any

import torch
from torch import Tensor, nn

FOLD = 32  # neighbouring voxels that share one row


class NarrowBatchNorm3d(nn.BatchNorm3d):
    """`BatchNorm3d`, with the same results.

    PyTorch's channels-last CPU kernel vectorises over channels alone, so with 8 of them it takes as
    long as the convolutions. Folding neighbouring voxels into one long row fills the vectors.
    """

    def __init__(self, channels: int, *, rate: float = 0.1) -> None:
        super().__init__(channels, momentum=rate)
        self.rate = rate

    def forward(self, features: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self._can_fold(features):
            return self._train_folded(features)
        return nn.functional.batch_norm(
            features, self.running_mean, self.running_var, self.weight, self.bias, self.training, self.rate, self.eps
        )

    @torch.jit.unused
    def _can_fold(self, features: Tensor) -> bool:
        return self.training and features.device.type == "cpu" and features[:, 0].numel() % FOLD == 0

    @torch.jit.unused
    def _train_folded(self, features: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        voxels = features.permute(0, 2, 3, 4, 1)
        rows = voxels.reshape(-1, FOLD * self.num_features)
        with torch.no_grad():
            # Running statistics are given only so that those of bfloat16 rows come back in float32.
            unused = torch.zeros(2, rows.shape[1])
            lanes = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0)
            means, variances = (each.view(FOLD, -1) for each in lanes)
            mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            count = FOLD * len(rows)
            self.running_mean.lerp_(mean, self.rate)
            self.running_var.lerp_(variance * count / (count - 1), self.rate)
        normalised: Tensor = _Normalise.apply(rows, self.weight, self.bias, mean, variance, self.eps)
        return normalised.view(voxels.shape).permute(0, 4, 1, 2, 3)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
    ) -> Tensor:
        context.save_for_backward(rows, weight, mean, variance)
        context.eps = eps
        mean, variance, weight, bias = _by_lane(mean, variance, weight, bias)
        return nn.functional.batch_norm(rows, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, mean, variance = context.saved_tensors
        _, by_weight, by_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, rows, *_by_lane(weight, mean, variance), None, None, False, context.eps, [False, True, True]
        )
        by_weight, by_bias = by_weight.view(FOLD, -1).sum(0), by_bias.view(FOLD, -1).sum(0)
        inverse_deviation, count = (variance + context.eps).rsqrt(), FOLD * len(rows)
        scale = weight * inverse_deviation
        slope = -scale * inverse_deviation * by_weight / count
        offset = -scale * by_bias / count - slope * mean
        offset, slope, scale = _by_lane(offset, slope, scale).to(rows.dtype)
        return torch.addcmul(offset, rows, slope).addcmul_(gradient, scale), by_weight, by_bias, None, None, None


def _by_lane(*by_channel: Tensor) -> Tensor:
    return torch.stack(by_channel).repeat(1, FOLD)
