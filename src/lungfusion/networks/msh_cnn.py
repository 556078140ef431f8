"""MSH-CNN: Xiao et al., Applied Sciences 9(16), 2019, https://doi.org/10.3390/app9163261."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lungfusion.errors import unknown_name
from lungfusion.networks.batch_norm import NarrowBatchNorm3d
from lungfusion.networks.classifier import Classifier
from lungfusion.networks.convolution import PaddedConv3d

SCALES = 3
BRANCH_OUTPUT_SIDE = 3  # 20 voxels, halved three times and rounded up


class Convolution(nn.Sequential):
    """Convolution, ReLU, then batch norm: the paper's order."""

    def __init__(self, inputs: int, outputs: int, *, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(
            PaddedConv3d(inputs, outputs, kernel, stride),
            nn.ReLU(inplace=True),
            NarrowBatchNorm3d(outputs),
        )


class GradualIntegration(nn.Module):
    """Section 3.1: two convolutions, join the next scale, two more, join the last.

    `width` counts the joined block too, so that the next convolution reads a whole number of
    vector lanes.
    """

    def __init__(self, width: int, *, order: Sequence[int]) -> None:
        super().__init__()
        self.order = list(order)
        self.first = nn.Sequential(Convolution(1, width), Convolution(width, width - 1))
        self.second = nn.Sequential(Convolution(width, width), Convolution(width, width - 1))

    def forward(self, image: Tensor) -> Tensor:
        blocks = [image[:, scale : scale + 1] for scale in self.order]
        features = _join(self.first(blocks[0]), blocks[1])
        return _join(self.second(features), blocks[2])


def _join(features: Tensor, block: Tensor) -> Tensor:
    joined = torch.cat([features, block.to(features.dtype)], dim=1)
    return joined.contiguous(memory_format=torch.channels_last_3d)


class Inception3d(nn.Module):
    """Four parallel receptive fields: 1, 3 and 5 voxels (as two of 3), and a pooled one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        quarter = outputs // 4
        self.point = Convolution(inputs, outputs - 3 * quarter, kernel=1)
        self.near = nn.Sequential(Convolution(inputs, quarter, kernel=1), Convolution(quarter, quarter))
        self.far = nn.Sequential(
            Convolution(inputs, quarter, kernel=1), Convolution(quarter, quarter), Convolution(quarter, quarter)
        )
        self.pooled = nn.Sequential(nn.MaxPool3d(3, stride=1, padding=1), Convolution(inputs, quarter, kernel=1))

    def forward(self, features: Tensor) -> Tensor:
        paths = [self.point(features), self.near(features), self.far(features), self.pooled(features)]
        return torch.cat(paths, dim=1)


class PoolingBranch(nn.Sequential):
    """Section 3.2, Archi-1: convolutions and max pooling."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        first, second, third = widths
        super().__init__(
            Convolution(inputs, first),
            nn.MaxPool3d(2),
            Convolution(first, second),
            nn.MaxPool3d(2),
            Convolution(second, third),
            nn.MaxPool3d(3, stride=2, padding=1),
            nn.Flatten(),
        )


class InceptionBranch(nn.Sequential):
    """Section 3.2, Archi-2: strided convolutions and inception layers."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        first, second, third = widths
        super().__init__(
            Convolution(inputs, first, stride=2),
            Inception3d(first, second),
            Convolution(second, second, stride=2),
            Inception3d(second, third),
            Convolution(third, third, stride=2),
            nn.Flatten(),
        )


BRANCHES = {"pooling": PoolingBranch, "inception": InceptionBranch}


class WeightedFusion(nn.Module):
    """Equation 2. With `learned` off both weights stay at 1, which is plain addition."""

    def __init__(self, *, learned: bool) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(2), requires_grad=learned)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.gamma[0] * first + self.gamma[1] * second


class Prefilter(nn.Sequential):
    """Not in the paper: a small network of its own, which dismisses plain vessels before the large one runs."""

    def __init__(self) -> None:
        super().__init__(
            Convolution(SCALES, 16, stride=2),
            Convolution(16, 16),
            nn.MaxPool3d(2),
            Convolution(16, 32),
            Convolution(32, 32, stride=2),
            nn.Flatten(),
            nn.Linear(32 * BRANCH_OUTPUT_SIDE**3, 1),
        )


class MSHCNN(Classifier):
    """Scores three nested cubes, shape (batch, 3, 20, 20, 20), the widest field first.

    The ablations of section 4.5 are settings: RI is `gradual=False`, IC `interchange=True`,
    AF `learned_fusion=False`, and II and EI name the same kind twice in `branches`.
    """

    def __init__(
        self,
        *,
        width: int = 32,
        branch_widths: Sequence[int] = (64, 128, 128),
        hidden: int = 256,
        dropout: float = 0.5,
        gradual: bool = True,
        interchange: bool = False,
        learned_fusion: bool = True,
        branches: Sequence[str] = ("pooling", "inception"),
        prefilter: bool = False,
    ) -> None:
        super().__init__(
            width=width,
            branch_widths=list(branch_widths),
            hidden=hidden,
            dropout=dropout,
            gradual=gradual,
            interchange=interchange,
            learned_fusion=learned_fusion,
            branches=list(branches),
            prefilter=prefilter,
        )
        orders = [(2, 1, 0), (0, 1, 2)] if interchange else [(0, 1, 2), (2, 1, 0)]
        streams = []
        for order, kind in zip(orders, branches, strict=True):
            if kind not in BRANCHES:
                raise unknown_name("branch", kind, BRANCHES)
            integration = GradualIntegration(width, order=order) if gradual else nn.Identity()
            streams.append(nn.Sequential(integration, BRANCHES[kind](width if gradual else SCALES, branch_widths)))
        self.first_stream, self.second_stream = streams
        self.fusion = WeightedFusion(learned=learned_fusion)
        self.dense = nn.Sequential(
            nn.Linear(branch_widths[-1] * BRANCH_OUTPUT_SIDE**3, hidden), nn.ReLU(), nn.Dropout(dropout)
        )
        self.output = nn.Linear(hidden, 1)
        self.small = Prefilter() if prefilter else None
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, image: Tensor) -> Tensor:
        image = _standardised(image)
        fused = self.fusion(self.first_stream(image), self.second_stream(image))
        logits: Tensor = self.output(self.dense(fused))
        return logits

    def has_prefilter(self) -> bool:
        return self.small is not None

    def prefilter(self, image: Tensor) -> Tensor:
        if self.small is None:
            return super().prefilter(image)
        return self.small(_standardised(image).contiguous(memory_format=torch.channels_last_3d))


class WithPrefilter(nn.Module):
    """For training: the network and its prefilter side by side. They share their batches, and no weight."""

    def __init__(self, network: MSHCNN) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.network(image)
        return logits if self.network.small is None else torch.cat([logits, self.network.prefilter(image)], dim=1)


def _standardised(image: Tensor) -> Tensor:
    """About zero mean and unit variance, or many first filters start out dead."""
    return (image - 0.25) / 0.3
