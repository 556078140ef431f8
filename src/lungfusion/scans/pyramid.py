"""Read a scan at any scale, from a small nodule's to the whole chest's."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from lungfusion.scans.resampling import resample
from lungfusion.scans.scan import Grid, Scan
from lungfusion.scans.smoothing import smooth

COARSE_PITCH_MM = 2.0
COARSE_SIGMA_MM = 1.2


@dataclass(frozen=True, eq=False)
class Pyramid:
    """A scan, and a coarse copy that is made once it is needed, so that large grids are as cheap as small ones."""

    scan: Scan

    @cached_property
    def coarse(self) -> Scan:
        return smooth(self.scan, pitch_mm=COARSE_PITCH_MM, sigma_mm=COARSE_SIGMA_MM)

    def read(self, grid: Grid, warp_mm: Tensor | None = None) -> Scan:
        """Hounsfield units as floats. Beyond the scan, its outermost voxels go on."""
        is_fine = bool(grid.spacing.mean() < COARSE_PITCH_MM)
        read = resample(self.scan if is_fine else self.coarse, grid, extend=True, average=is_fine, warp_mm=warp_mm)
        return Scan(read.values, read.affine)
