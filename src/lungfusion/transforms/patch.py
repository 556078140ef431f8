"""What the transforms for lesion_seg pass on to each other."""

from dataclasses import dataclass, field
from typing import Literal

from lungfusion.datasets.hosts import Host
from lungfusion.datasets.implants import Implant
from lungfusion.scans.lesion import Lesion, LesionType
from lungfusion.scans.scan import Array, Scan, Volume


@dataclass(eq=False)
class Patch:
    """One sample. The transforms fill it in, in the order of its fields."""

    host: Host
    role: Literal["real", "nodule", "mass", "empty"] = "empty"
    real: tuple[Scan, Lesion] | None = None
    """A lesion in its own scan, which then takes the host's place."""
    implants: list[Implant] = field(default_factory=list)
    neighbours: list[Implant] = field(default_factory=list)
    """Implanted, but not to be outlined."""
    type: LesionType | None = None
    pitch_mm: float = 0.0
    image: Scan = field(init=False)
    depth: Volume = field(init=False)
    target: Array = field(init=False)
    """The share of each voxel that is lesion, or -1 where that is unknown."""
