"""lesion_seg: one small U-Net that searches a whole chest for masses, and one that outlines a prompted lesion.

Both fold each 2 x 2 x 2 block of voxels into channels, and unfold their answer. That keeps every
voxel, at an eighth of the work of a U-Net at full resolution.
"""

from collections.abc import Sequence

import torch
from monai.networks.nets import DynUNet
from torch import Tensor, nn

from lungfusion.networks.network import Network
from lungfusion.scans.lesion import LESION_TYPES
from lungfusion.scans.lesion_grids import CUBE_VOXELS

BLOCK = 8  # voxels
WINDOWS_HU = ((-1000.0, 200.0), (-160.0, 200.0), (100.0, 600.0))  # lung, soft tissue, calcium
PRIOR_LOGIT = -3.0  # most voxels are background


class LesionSeg(Network):
    """`forward` is the search. The widths are those of each U-Net's levels."""

    def __init__(self, search_widths: Sequence[int] = (16, 64, 128), outline_widths: Sequence[int] = (32, 64, 96)):
        super().__init__(search_widths=list(search_widths), outline_widths=list(outline_widths))
        self.search = MassSearch(search_widths)
        self.outline = PromptedOutline(outline_widths)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.search(image)
        return logits


class BothNetworks(nn.Module):
    """What is trained: each network on its own part of a batch."""

    def __init__(self, network: LesionSeg) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"chest": self.network.search(images["chest"]), "cube": self.network.outline(images["cube"])}


class MassSearch(nn.Module):
    """From HU, shape (batch, 1, k, j, i) in multiples of 8, to the logit of a mass in each voxel."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.windows = FoldedWindows()
        self.unet = _unet(BLOCK * len(WINDOWS_HU), BLOCK, widths)
        self.prior = PRIOR_LOGIT

    def forward(self, image: Tensor) -> Tensor:
        outputs = self.unet(self.windows(image))
        assert isinstance(outputs, Tensor)  # for TorchScript, since a DynUNet may also return a list
        return _unfolded(outputs.float()) + self.prior


class PromptedOutline(nn.Module):
    """Outlines the lesion at the middle of a cube, whose shape is `CUBE_SHAPE`.

    Each row of the answer holds a logit for each voxel, one for each of `LESION_TYPES`, and last
    the logit that there is a lesion at all.
    """

    nearness: Tensor
    middle: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.windows = FoldedWindows()
        self.unet = _unet(BLOCK * len(WINDOWS_HU) + 3, BLOCK + len(LESION_TYPES) + 1, widths)
        self.prior, self.block = PRIOR_LOGIT, BLOCK
        steps = torch.linspace(-1, 1, CUBE_VOXELS // 2)
        distance = torch.stack(torch.meshgrid(steps, steps, steps, indexing="ij")).norm(dim=0)[None, None]
        self.register_buffer("nearness", 1 - distance, persistent=False)
        self.register_buffer("middle", torch.exp(-((distance / 0.2) ** 2)), persistent=False)

    def forward(self, cube: Tensor) -> Tensor:
        scale = cube[:, 1:, ::2, ::2, ::2].log()
        blank = torch.zeros_like(scale)
        inputs = torch.cat([self.windows(cube[:, :1]), scale, blank + self.nearness, blank + 2 * self.middle], dim=1)
        answer = self.unet(inputs)
        assert isinstance(answer, Tensor)
        outputs = answer.float()
        voxels = outputs[:, : self.block] + self.prior
        inside = voxels.detach().sigmoid().mean(dim=1, keepdim=True) + 0.01 * self.middle
        types = (outputs[:, self.block : -1] * inside).sum(dim=(2, 3, 4)) / inside.sum(dim=(2, 3, 4))
        is_lesion = (outputs[:, -1:] * self.middle).sum(dim=(2, 3, 4)) / self.middle.sum()
        return torch.cat([_unfolded(voxels).flatten(1), types, is_lesion], dim=1)


class FoldedWindows(nn.Module):
    """From HU to half the resolution, with a channel from -1 to 1 for each window and each voxel of a block."""

    level: Tensor
    reach: Tensor

    def __init__(self) -> None:
        super().__init__()
        low, high = torch.tensor(WINDOWS_HU).repeat_interleave(BLOCK, dim=0).T.reshape(2, 1, -1, 1, 1, 1)
        self.register_buffer("level", (low + high) / 2, persistent=False)
        self.register_buffer("reach", (high - low) / 2, persistent=False)

    def forward(self, hu: Tensor) -> Tensor:
        depth, height, width = hu.shape[2] // 2, hu.shape[3] // 2, hu.shape[4] // 2
        blocks = hu.reshape(-1, depth, 2, height, 2, width, 2).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)
        channels = torch.cat([blocks, blocks, blocks], dim=4).permute(0, 4, 1, 2, 3)
        return ((channels - self.level) / self.reach).clamp(-1, 1)


def _unfolded(blocks: Tensor) -> Tensor:
    depth, height, width = blocks.shape[2], blocks.shape[3], blocks.shape[4]
    voxels = blocks.reshape(-1, 2, 2, 2, depth, height, width).permute(0, 4, 1, 5, 2, 6, 3)
    return voxels.reshape(-1, 1, 2 * depth, 2 * height, 2 * width)


def _unet(inputs: int, outputs: int, widths: Sequence[int]) -> DynUNet:
    halvings = [2] * (len(widths) - 1)
    return DynUNet(
        spatial_dims=3,
        in_channels=inputs,
        out_channels=outputs,
        kernel_size=[3] * len(widths),
        strides=[1, *halvings],
        upsample_kernel_size=halvings,
        filters=widths,
        norm_name="batch",
        act_name=("relu", {"inplace": True}),
    )
