"""Whole scans, made ready to have lesions implanted in them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import ndimage

from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import balls, hits
from lungfusion.datasets.case import FINDING
from lungfusion.datasets.store import Store
from lungfusion.scans.lesion import Lesion, padded
from lungfusion.scans.pyramid import Pyramid
from lungfusion.scans.scan import Array, Volume
from lungfusion.tables import XYZ

Place = Literal["free", "wall", "hilum", "vessel", "outside"]
SITES = 20_000
WALL_MM = 5.0
HILUM_SHARE = 0.03  # of a lung
OUTSIDE_MM = 40.0
CLEARANCE_MM = 12.0


@dataclass(frozen=True, eq=False)
class Host:
    pyramid: Pyramid
    depth: Volume
    """Millimetres within the lungs, and negative outside them."""
    sites: dict[Place, Array]
    """Points away from the scan's own findings. "outside" is mostly the mediastinum and the diaphragm."""
    lesions: list[Lesion]
    unoutlined: Array
    """The x, y, z and radius of its other nodules and excluded findings."""
    box: tuple[Array, Array]
    """The lungs' lowest and highest x, y, z."""

    @property
    def midline(self) -> float:
        return float(self.box[0][0] + self.box[1][0]) / 2

    def depth_at(self, points: Array) -> Array:
        indices = np.clip(np.rint(self.depth.world_to_voxel(points)).astype(int), 0, self.depth.size - 1)
        return self.depth.values[tuple(indices.T[::-1])]

    def site(self, place: Place, random: np.random.RandomState) -> Array:
        return self.sites[place][random.randint(len(self.sites[place]))]


def load_host(store: Store, volume: int) -> Host:
    scan = store.scan(volume)
    mask = padded(find_lungs(scan).mask, 2)
    inside, outside = (ndimage.distance_transform_edt(part) for part in (mask.values, ~mask.values))
    depth = Volume((np.where(mask.values, inside - 0.5, 0.5 - outside) * mask.spacing[0]).astype("f4"), mask.affine)
    findings = pd.concat([table.loc[table.volume == volume, FINDING] for table in (store.nodules, store.excluded)])

    indices = np.random.default_rng(0).integers(depth.size, size=(10 * SITES, 3))
    points, depths = depth.voxel_to_world(indices), depth.values[tuple(indices.T[::-1])]
    candidates = store.candidates[store.candidates.volume == volume]
    in_lung = points[depths > 0]
    low, high = box = in_lung.min(axis=0), in_lung.max(axis=0)
    is_central = np.linalg.norm((2 * points - low - high)[:, :2] / (high - low)[:2], axis=1) < 1
    regions: dict[Place, Array] = {
        "free": points[depths > WALL_MM],
        "wall": points[(depths > 1) & (depths <= WALL_MM)],
        "hilum": _by_hila(in_lung),
        "vessel": candidates.loc[candidates.trained & (candidates["class"] == 0), XYZ].to_numpy(),
        "outside": points[(depths < 0) & (depths > -OUTSIDE_MM) & is_central],
    }
    sites = {}
    for place, region in regions.items():
        clear = region[:SITES][~hits(region[:SITES], findings, CLEARANCE_MM).any(axis=1)]
        sites[place] = clear if len(clear) else in_lung[:SITES]
    lesions = [store.lesion(row) for row in store.lesions.index[store.lesions.volume == volume]]
    outlined = hits(np.array([lesion.centre for lesion in lesions]), findings).any(axis=0)
    return Host(Pyramid(scan), depth, sites, lesions, balls(findings[~outlined]), box)


def _by_hila(points: Array) -> Array:
    """A hilum lies about halfway from its lung's centre of mass to the midline, and a little higher."""
    midline = (points[:, 0].min() + points[:, 0].max()) / 2
    nearest = []
    for lung in (points[points[:, 0] < midline], points[points[:, 0] >= midline]):
        x, y, z = lung.mean(axis=0)
        distances = np.linalg.norm(lung - [(x + midline) / 2, y, z + 10], axis=1)
        nearest.append(lung[distances <= np.quantile(distances, HILUM_SHARE)])
    return np.concatenate(nearest)
