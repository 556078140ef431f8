"""MFMPF: Sekeroglu and Soysal, Sensors 22(22), 2022, https://doi.org/10.3390/s22228949.

The paper trains many small modules apart. Here all the modules of one level are one grouped
layer: they run together, yet share no weight and no gradient.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn

from lungfusion.networks.classifier import Classifier
from lungfusion.networks.mfmpf.filters import build_filter

PERSPECTIVES = ("axial", "coronal", "sagittal")


class GroupedLinear(nn.Module):
    """Independent dense layers: (batch, groups, inputs) to (batch, groups, outputs)."""

    def __init__(self, groups: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(groups, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(groups, 1, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return (features.transpose(0, 1) @ self.weight + self.bias).transpose(0, 1)


class SliceModule(nn.Module):
    """Section 3.1's slice network, once for each group: (images, groups, size, size) to (images, groups)."""

    def __init__(self, groups: int, *, size: int, widths: Sequence[int], hidden: int, batch_norm: bool) -> None:
        super().__init__()
        self.groups = groups
        layers: list[nn.Module] = [nn.BatchNorm2d(groups, affine=False)] if batch_norm else []
        for inputs, outputs in pairwise([1, *widths]):
            # Pooling commutes with ReLU, and going first leaves a quarter of the work.
            layers += [nn.Conv2d(groups * inputs, groups * outputs, 3, padding=1, groups=groups), nn.MaxPool2d(2)]
            layers += [nn.BatchNorm2d(groups * outputs)] if batch_norm else []
            layers.append(nn.ReLU(inplace=True))
            size //= 2
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.dense = nn.Sequential(
            GroupedLinear(groups, widths[-1] * size**2, hidden), nn.ReLU(), GroupedLinear(groups, hidden, 1)
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.convolutions(images.contiguous(memory_format=torch.channels_last))
        logits: Tensor = self.dense(features.flatten(1).unflatten(1, (self.groups, -1)))
        return logits.squeeze(-1)


class FusionModule(nn.Module):
    """The paper's feed-forward ANN, once for each group: (batch, groups * inputs) to (batch, groups).

    It learns a correction to the mean of its inputs, so that few patients suffice to fit it.
    """

    def __init__(self, groups: int, inputs: int, *, hidden: int) -> None:
        super().__init__()
        self.groups = groups
        output = GroupedLinear(groups, hidden, 1)
        nn.init.zeros_(output.weight)
        self.correction = nn.Sequential(GroupedLinear(groups, inputs, hidden), nn.ReLU(), output)

    def forward(self, below: Tensor) -> Tensor:
        grouped = below.unflatten(1, (self.groups, -1))
        logits: Tensor = grouped.mean(dim=-1) + self.correction(grouped).squeeze(-1)
        return logits


class SliceLevel(nn.Module):
    """Filters the slices and scores each: (batch, 3 * slices, size, size) to (batch, features * 3 * slices)."""

    def __init__(self, filters: Sequence[nn.Module], networks: SliceModule) -> None:
        super().__init__()
        self.filters = nn.ModuleList(filters)
        self.networks = networks
        self.perspectives = len(PERSPECTIVES)

    def forward(self, image: Tensor) -> Tensor:
        slices = image.shape[1] // self.perspectives
        by_slice = image.unflatten(1, (self.perspectives, slices)).transpose(1, 2).flatten(0, 1)
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            feature_images = torch.cat([feature(by_slice) for feature in self.filters], dim=1)
        logits: Tensor = self.networks(feature_images)
        return logits.unflatten(0, (-1, slices)).transpose(1, 2).flatten(1)


class MFMPF(Classifier):
    """Scores slices from three perspectives, shape (batch, 3 * slices, size, size).

    Each of `features` names a filter and its settings. The volume decision of "raw" is the
    paper's MPF, that of any other feature its SFMPF, and the final decision its MFMPF.
    """

    def __init__(
        self,
        *,
        features: Sequence[Mapping[str, Any]],
        slices: int = 6,
        size: int = 56,
        widths: Sequence[int] = (8, 16, 32, 64),
        hidden: int = 32,
        fusion_hidden: int = 8,
        batch_norm: bool = True,
    ) -> None:
        super().__init__(
            features=[dict(feature) for feature in features],
            slices=slices,
            size=size,
            widths=list(widths),
            hidden=hidden,
            fusion_hidden=fusion_hidden,
            batch_norm=batch_norm,
        )
        groups = len(features) * len(PERSPECTIVES)
        self.slice_level = SliceLevel(
            [build_filter(size, feature) for feature in features],
            SliceModule(groups, size=size, widths=widths, hidden=hidden, batch_norm=batch_norm),
        )
        self.perspective_level = FusionModule(groups, slices, hidden=fusion_hidden)
        self.volume_level = FusionModule(len(features), len(PERSPECTIVES), hidden=fusion_hidden)
        self.feature_level = FusionModule(1, len(features), hidden=fusion_hidden)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.feature_level(self.volume_level(self.perspective_level(self.slice_level(image))))
        return logits

    def has_prefilter(self) -> bool:
        return True

    def prefilter(self, image: Tensor) -> Tensor:
        """The slice networks' mean on the middle slice of each perspective."""
        slices = self.settings["slices"]
        logits: Tensor = self.slice_level(image[:, slices // 2 :: slices])
        return logits.mean(dim=1, keepdim=True)

    def fusion_levels(self) -> dict[str, FusionModule]:
        """The levels above the slices, lowest first."""
        return {"perspective": self.perspective_level, "volume": self.volume_level, "feature": self.feature_level}

    def decision_names(self) -> list[str]:
        kinds = [feature["filter"] for feature in self.settings["features"]]
        features = [kind if kinds.count(kind) == 1 else f"{kind}{place + 1}" for place, kind in enumerate(kinds)]
        views = [f"{feature}/{perspective}" for feature, perspective in product(features, PERSPECTIVES)]
        return [
            *(f"slice/{view}/{index}" for view in views for index in range(self.settings["slices"])),
            *(f"perspective/{view}" for view in views),
            *(f"volume/{feature}" for feature in features),
            "final",
        ]

    def decisions(self, image: Tensor) -> Tensor:
        levels = [self.slice_level(image)]
        for level in self.fusion_levels().values():
            levels.append(level(levels[-1]))
        return torch.cat(levels, dim=1)
