"""Outline and measure a nodule along rays from its centre."""

from dataclasses import dataclass

import numpy as np
import torch

from lungfusion.scans.sampler import sample, stack
from lungfusion.scans.scan import Array, Scan

RAYS = 160
STEP_MM = 0.4
REACH_MM = 24.0
EDGE_LEVEL = 0.44  # of the way from the lung's density to the nodule's
LEAK_RATIO = 1.5
TYPICAL_QUANTILE = 0.4
RECENTRINGS = 3
CORE_SHARE = 0.8  # of the radius; the mean density leaves out the rim, which is partly lung
DENSEST_CORE_HU = 100


def _spread_directions(count: int) -> Array:
    """Unit vectors on a Fibonacci spiral, each with an equal share of the sphere. Reversed, they are negated."""
    steps = np.arange(count // 2)
    z, angle = 1 - (2 * steps + 1) / count, np.pi * (1 + np.sqrt(5)) * steps
    upper = np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])
    return np.concatenate([upper, -upper[::-1]])


DIRECTIONS = _spread_directions(RAYS)
DISTANCES = np.arange(0, REACH_MM, STEP_MM)
OFFSETS = torch.from_numpy(DIRECTIONS[:, None] * DISTANCES[:, None]).float()


@dataclass(frozen=True)
class Outline:
    centre: Array
    radii: Array
    """Millimetres from `centre` to the surface, along each of `DIRECTIONS`."""
    mean_hu: float

    @property
    def volume_mm3(self) -> float:
        return float(4 / 3 * np.pi * np.mean(self.radii**3))

    @property
    def diameter_mm(self) -> float:
        """That of a ball of the same volume, as in LUNA16."""
        return float(np.cbrt(6 * self.volume_mm3 / np.pi))

    def section(self, first_axis: Array, second_axis: Array, points: int = 48) -> Array:
        """The outline in the plane through `centre`, as millimetres along the two axes."""
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        weights = np.exp(40 * (circle @ np.array([first_axis, second_axis]) @ DIRECTIONS.T - 1))
        return circle * (weights @ self.radii / weights.sum(axis=1))[:, None]


def measure(scan: Scan, point: Array) -> Outline:
    """A ray ends where the density falls to the edge level.

    One that runs on, into a vessel or the chest wall, takes the length of its opposite.
    """
    centre = np.asarray(point, float)
    for _ in range(RECENTRINGS):
        radii, _ = _cast(scan, centre)
        centre = centre + 2.5 * (DIRECTIONS * radii[:, None]).mean(axis=0)
    radii, hu = _cast(scan, centre)
    shells = (CORE_SHARE * radii[:, None] >= DISTANCES) * (DISTANCES + STEP_MM / 2) ** 2
    return Outline(centre, radii, float(np.average(hu, weights=shells)))


def _cast(scan: Scan, centre: Array) -> tuple[Array, Array]:
    blocks = stack([scan.around(centre, REACH_MM)], centre[None], np.eye(3)[None])
    hu = sample(blocks, OFFSETS)[0].numpy()
    core = min(hu[:, DISTANCES <= 1.0].mean(), DENSEST_CORE_HU)
    lung = min(np.percentile(hu[:, (DISTANCES > 4) & (DISTANCES < 20)], 20), -650, core - 100)
    above = hu - (lung + EDGE_LEVEL * (core - lung))
    above[:, 0], above[:, -1] = np.maximum(above[:, 0], 1), np.minimum(above[:, -1], -1)
    rays, last = np.arange(RAYS), (above < 0).argmax(axis=1) - 1
    radii = DISTANCES[last] + STEP_MM * above[rays, last] / (above[rays, last] - above[rays, last + 1])
    ended = radii[radii < REACH_MM - 2 * STEP_MM]
    limit = LEAK_RATIO * np.quantile(ended if len(ended) > RAYS // 10 else radii, TYPICAL_QUANTILE)
    return np.minimum(np.where(radii > limit, radii[::-1], radii), limit), hu
