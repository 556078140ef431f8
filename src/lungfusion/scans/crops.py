"""Small crops of scans on their way to a device: packed without padding, or left where the device has them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lungfusion.scans.scan import AIR_HU, Array, Scan

# A GPU filters this many voxels in about the time that it takes to start on another stack. A CPU pays for each.
PADDING = {"cpu": 0, "cuda": 8_000_000}
FindStart = Callable[[Array], int | None]
"""Where a scan's voxels start among those that stay on the device, if they are among them."""


def upload(values: Array | Tensor, device: torch.device) -> Tensor:
    """From unpinned memory, the host would wait until the GPU has done all that came before."""
    tensor = torch.as_tensor(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


@dataclass(frozen=True)
class Blocks:
    """Crops of about one shape, stacked on the device."""

    above_air: Tensor
    """HU above air, shape (crops, k, j, i)."""
    to_voxels: Tensor
    """For each crop, the (3, 4) affine from a grid offset to its voxel (i, j, k)."""
    spacing: Tensor
    inside: Tensor | None = None
    """Which voxels are the crop's own, if the shapes differ. The others repeat its edge, as a filter would."""


@dataclass(frozen=True)
class Crops:
    sent: Tensor
    """The Hounsfield units of each crop that is not resident, one after another."""
    is_resident: Array
    boxes: Array
    """For each crop: its first voxel's place in `sent` or among the resident ones, its k and j strides, its shape."""
    placements: Array
    """For each crop, `Blocks.to_voxels` and then a column of spacings."""

    def pin_memory(self) -> Self:
        """Called by a `DataLoader`."""
        return replace(self, sent=self.sent.pin_memory())

    def to(self, device: torch.device, resident: Tensor | None = None) -> list[Blocks]:
        """Neighbouring crops share a stack while that takes little padding."""
        sent, stacks = upload(self.sent, device), []
        boxes, placements = upload(self.boxes, device), upload(self.placements, device)
        for rows in self._runs(PADDING["cpu" if device.type == "cpu" else "cuda"]):
            shapes, inside = self.boxes[rows, 3:], None
            if resident is not None and self.is_resident[rows.start]:
                hu, inside = _gathered(resident, boxes[rows], shapes.max(axis=0))
            elif (shapes == shapes[0]).all():
                hu = sent[self.boxes[rows.start, 0] :][: shapes.prod(axis=1).sum()].view(-1, *shapes[0])
            else:
                hu, inside = _gathered(sent, boxes[rows], shapes.max(axis=0))
            stacks.append(Blocks(hu.float().sub_(AIR_HU), placements[rows, :, :4], placements[rows, :, 4], inside))
        return stacks

    def _runs(self, padding: int) -> Iterator[slice]:
        first, voxels, largest = 0, 0, [0, 0, 0]
        for row, shape in enumerate(self.boxes[:, 3:].tolist()):
            own, largest = shape[0] * shape[1] * shape[2], list(map(max, largest, shape, strict=False))
            stacked = (row + 1 - first) * largest[0] * largest[1] * largest[2]
            if stacked - voxels - own > padding or self.is_resident[row] != self.is_resident[first]:
                yield slice(first, row)
                first, voxels, largest = row, 0, shape
            voxels += own
        yield slice(first, len(self.boxes))


def _gathered(voxels: Tensor, boxes: Tensor, shape: Array) -> tuple[Tensor, Tensor]:
    first, k_stride, j_stride, depth, height, width = boxes.T[..., None, None, None]
    steps = torch.arange(shape.max(), device=voxels.device)
    k, j, i = steps[: shape[0], None, None], steps[: shape[1], None], steps[: shape[2]]
    rows = first + k.minimum(depth - 1) * k_stride + j.minimum(height - 1) * j_stride
    return voxels.take(rows + i.minimum(width - 1)), (k < depth) & (j < height) & (i < width)


def crop_around(
    scans: Sequence[Scan], points: Array, frames: Array, reach: Array, find_start: FindStart | None = None
) -> tuple[Crops, Array]:
    """The voxels that offsets of up to `reach` along each axis of `frames` will read, and the order that they are in.

    Crops of like shapes are put side by side.
    """
    affines, sizes = np.array([scan.affine for scan in scans]), np.array([scan.hu.shape[::-1] for scan in scans])
    placed = np.concatenate([frames, (points - affines[:, :3, 3])[..., None]], axis=-1)
    to_voxels = np.linalg.solve(affines[:, :3, :3], placed)
    reaches = np.abs(to_voxels[..., :3]) @ reach
    first = np.floor(to_voxels[..., 3] - reaches).astype(int)
    last = first + np.ceil(2 * reaches).astype(int) + 2  # the same shape wherever the point lies between voxels
    first, last = np.clip(first, 0, sizes - 1), np.clip(last, 1, sizes)
    to_voxels[..., 3] -= first
    placements = np.dstack([to_voxels, np.linalg.norm(affines[:, :3, :3], axis=1)]).astype(np.float32)

    starts = [find_start(scan.hu) if find_start else None for scan in scans]
    is_resident, shapes = np.array([start is not None for start in starts]), (last - first)[:, ::-1]
    order = np.lexsort((shapes[:, 0], shapes[:, 1], shapes[:, 2], is_resident))
    sent, boxes, filled = np.empty(shapes[~is_resident].prod(axis=1).sum(), np.int16), [], 0
    for row, (i, j, k), (depth, height, width) in zip(
        order, first[order].tolist(), shapes[order].tolist(), strict=True
    ):
        hu = scans[row].hu
        if (start := starts[row]) is not None:
            k_stride, j_stride = (stride // hu.itemsize for stride in hu.strides[:2])
            boxes.append((start + k * k_stride + j * j_stride + i, k_stride, j_stride, depth, height, width))
        else:
            boxes.append((filled, height * width, width, depth, height, width))
            room = sent[filled : (filled := filled + depth * height * width)].reshape(depth, height, width)
            room[...] = hu[k : k + depth, j : j + height, i : i + width]
    return Crops(torch.from_numpy(sent), is_resident[order], np.array(boxes), placements[order]), order
