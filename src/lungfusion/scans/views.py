"""What a network sees of a candidate: a grid of offsets around it, and a window."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lungfusion.scans.scan import Array

Box = tuple[Tensor, Tensor, Tensor]
"""Offsets along z, y and x, which are read in every combination."""


def _centred(count: int, field: float) -> Tensor:
    return (torch.arange(count) - (count - 1) / 2) * (field / count)


@dataclass(frozen=True, kw_only=True)
class Views:
    """Offsets are in millimetres, or in the scan's own voxels with `native_voxels`."""

    native_voxels: bool = False
    nearest: bool = False
    window_hu: tuple[float, float] = (-1000.0, 400.0)

    @cached_property
    def boxes(self) -> list[Box]:
        """Views that do not consist of boxes have none, and give their own `offsets`."""
        return []

    def arrange(self, boxes: Sequence[Tensor]) -> Tensor:
        """From each box's values, shape (batch, z, y, x), to a batch of the network's input."""
        raise NotImplementedError

    @cached_property
    def offsets(self) -> Tensor:
        """The x, y, z offset of every input value: the network's input shape, then 3."""
        grids = [torch.stack(torch.meshgrid(*box, indexing="ij")[::-1]) for box in self.boxes]
        return self.arrange(grids).movedim(0, -1).contiguous()

    @cached_property
    def reach(self) -> Array:
        """The largest offset along x, y and z."""
        return self.offsets.abs().flatten(0, -2).amax(0).numpy()

    def describe(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class NestedCubes(Views):
    """MSH-CNN's input: cubes of `fields` steps of `pitch`, each read at `size` points a side, as [scale, z, y, x]."""

    fields: tuple[float, ...] = (40, 30, 20)
    pitch: float = 0.7
    size: int = 20

    @cached_property
    def boxes(self) -> list[Box]:
        return [(side, side, side) for side in (_centred(self.size, field * self.pitch) for field in self.fields)]

    def arrange(self, boxes: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(boxes), dim=1)


@dataclass(frozen=True, kw_only=True)
class OrthogonalSlices(Views):
    """MFMPF's input: the axial, coronal and sagittal slices at each of `depths`, as [slice, row, column]."""

    depths: tuple[float, ...] = (-5, -3, -1, 1, 3, 5)
    field: float = 30.0
    size: int = 56

    @cached_property
    def boxes(self) -> list[Box]:
        plane = _centred(self.size, self.field)
        depths = torch.tensor(self.depths, dtype=plane.dtype)
        return [(depths, plane, plane), (-plane, depths, plane), (-plane, plane, depths)]

    def arrange(self, boxes: Sequence[Tensor]) -> Tensor:
        return torch.cat([box.movedim(across, 1) for across, box in enumerate(boxes, start=1)], dim=1)


def build_views(description: Mapping[str, Any]) -> Views:
    settings, kinds = dict(description), {kind.__name__: kind for kind in Views.__subclasses__()}
    return kinds[settings.pop("kind")](**settings)
