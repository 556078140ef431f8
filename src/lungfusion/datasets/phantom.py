"""Seeded synthetic chests, so that the whole pipeline runs without any download."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import ndimage

from lungfusion.datasets.case import FINDING
from lungfusion.scans.lesion import MASS_MM, Lesion, cropped
from lungfusion.scans.scan import AIR_HU, Array, Scan, Volume

FIELD_MM = np.array([200.0, 150.0, 130.0])
LUNG_HU, TISSUE_HU, BONE_HU = -860, 40, 500
TEXTURES = ("solid", "ground_glass", "wall_attached", "solid")
VESSEL_GENERATIONS = 5
Placed = tuple[list[float | str], Lesion]
"""A row of the phantom's table, and its outline."""


def make_phantom(seed: int, index: int = 0, *, mass: bool = False) -> tuple[Scan, pd.DataFrame]:
    """A small chest on a random grid, and its nodules with their `texture`.

    With `mass`, the left or right lung holds one of over 30 mm, in place of the nodules that lay there.
    It is the last row, and its `texture` is "mass".
    """
    return make_outlined_phantom(seed, index, mass=mass)[:2]


def make_outlined_phantom(seed: int, index: int = 0, *, mass: bool = False) -> tuple[Scan, pd.DataFrame, list[Lesion]]:
    """`make_phantom`, and the outline of each row."""
    rng = np.random.default_rng([seed, index])
    chest = _empty_grid(rng)
    squeeze = rng.uniform(0.92, 1.0, 3)
    _paint_ellipsoid(chest, np.zeros(3), np.array([94, 68, 1000]) * squeeze, TISSUE_HU)
    _paint_ellipsoid(chest, np.array([0, 42, 0]) * squeeze, np.array([9, 9, 1000]), BONE_HU)
    nodules = []
    mass_rng = np.random.default_rng([seed, index, 1])
    mass_side, masses = mass_rng.choice([-1, 1]) if mass else 0, []
    for side in (-1, 1):
        centre, radii = np.array([side * 46, 0, 0]) * squeeze, np.array([36, 48, 58]) * squeeze
        _paint_ellipsoid(chest, centre, radii, LUNG_HU + rng.uniform(-30, 40), replace_denser=True)
        for _ in range(4):
            direction = _unit(np.array([side, 0, 0]) + rng.normal(0, 0.9, 3) * [0.2, 1, 1.3])
            _grow_vessel(chest, centre - [side * radii[0], 0, 0], direction, rng.uniform(2.4, 3.4), 0, rng)
        if side == mass_side:
            masses.append(_place_mass(chest, centre, radii, mass_rng))
        nodules += _place_nodules(chest, centre, radii, [lesion for _, lesion in masses], rng)

    blurred = ndimage.gaussian_filter(chest.hu, rng.uniform(0.3, 0.7) / chest.spacing[::-1])
    hu = blurred + rng.standard_normal(blurred.shape, np.float32) * rng.uniform(10, 40)
    origin = rng.uniform(-150, 150, 3)
    affine = chest.affine.copy()
    affine[:3, 3] += origin
    rows, lesions = zip(*nodules, *masses, strict=True)
    table = pd.DataFrame(rows, columns=[*FINDING, "texture"])
    table[FINDING[:3]] += origin
    for lesion in lesions:
        lesion.mask.affine[:3, 3] += origin
    scan = replace(chest, hu=np.rint(hu).astype(np.int16), affine=affine, seriesuid=f"phantom-{seed}-{index}")
    return scan, table, list(lesions)


def _empty_grid(rng: np.random.Generator) -> Scan:
    """Axes in any order and direction, centred on zero."""
    spacing = np.array([*[rng.uniform(0.8, 1.1)] * 2, rng.uniform(1.0, 2.5)])
    order = rng.permutation(3)
    size = np.ceil(FIELD_MM / spacing).astype(int)[order]
    affine = np.eye(4)
    affine[:3, :3] = np.diag(spacing * rng.choice([-1, 1], 3))[:, order]
    affine[:3, 3] = -affine[:3, :3] @ (size - 1) / 2
    return Scan(np.full(size[::-1], AIR_HU, np.float32), affine)


def _unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)


def _xyz(region: Scan, point: Array) -> list[Array]:
    """The x, y and z offsets from `point`, each shaped to broadcast over the region."""
    indices = np.ogrid[tuple(map(slice, region.hu.shape))][::-1]
    axes = np.abs(region.affine[:3, :3]).argmax(axis=1)
    return [
        (indices[axis] * region.affine[row, axis] + region.affine[row, 3] - point[row]).astype(np.float32)
        for row, axis in enumerate(axes)
    ]


def _paint(region: Scan, depth_mm: Array, hu: float, *, edge_mm: float = 1.2, replace_denser: bool = False) -> None:
    """Blend `hu` in wherever `depth_mm`, the distance inside a surface, is positive."""
    change = hu - region.hu
    region.hu[...] += np.clip(0.5 + depth_mm / edge_mm, 0, 1) * (change if replace_denser else np.maximum(change, 0))


def _paint_ellipsoid(
    chest: Scan, centre: Array, radii: Array, hu: float, *, edge_mm: float = 1.2, replace_denser: bool = False
) -> None:
    region = chest.around(centre, radii + edge_mm)
    _paint(region, _depth_in(region, centre, radii), hu, edge_mm=edge_mm, replace_denser=replace_denser)


def _depth_in(region: Scan, centre: Array, radii: Array) -> Array:
    """Roughly the millimetres by which each voxel lies within an ellipsoid."""
    scaled = np.sqrt(sum((offset / np.float32(r)) ** 2 for offset, r in zip(_xyz(region, centre), radii, strict=True)))
    return (1 - scaled) * float(radii.min())


def _grow_vessel(
    chest: Scan, start: Array, direction: Array, radius: float, generation: int, rng: np.random.Generator
) -> None:
    """Vessels are as dense as solid nodules and as wide as small ones, so no threshold parts them."""
    length = rng.uniform(10, 22)
    end = start + length * direction
    if abs(end[0]) > 80 or abs(end[1]) > 52 or (end[0] / 88) ** 2 + (end[1] / 62) ** 2 > 0.85:
        return
    region = chest.around((start + end) / 2, np.abs(end - start) / 2 + radius + 1)
    offsets = _xyz(region, start)
    along = np.clip(sum(offset * step for offset, step in zip(offsets, direction, strict=True)), 0, length)
    distance = np.sqrt(sum((offset - along * step) ** 2 for offset, step in zip(offsets, direction, strict=True)))
    _paint(region, radius * (1 - 0.25 * along / length) - distance, TISSUE_HU)
    if generation + 1 < VESSEL_GENERATIONS:
        turn = 0.7 * _unit(np.cross(direction, rng.normal(size=3)))
        for sign in (-1, 1):
            _grow_vessel(chest, end, _unit(direction + sign * turn), radius * 0.72, generation + 1, rng)


def _place_mass(chest: Scan, lung: Array, radii: Array, rng: np.random.Generator) -> Placed:
    """A lobulated mass, which the lung's wall flattens about half of the time."""
    while True:
        radius = rng.uniform(14, 23)
        centre = lung + _unit(rng.normal(size=3)) * (radii - radius * rng.uniform(0.4, 2))
        region = chest.around(centre, 1.6 * radius)
        parts = [(centre, radius * rng.uniform(0.85, 1.15, 3))]
        parts += [(centre + 0.6 * radius * _unit(rng.normal(size=3)), np.full(3, 0.7 * radius)) for _ in range(4)]
        depth = np.minimum(np.max([_depth_in(region, *part) for part in parts], axis=0), _depth_in(region, lung, radii))
        lesion = Lesion(cropped(Volume(depth > 0, region.affine)), "solid")
        if lesion.diameter_mm > MASS_MM + 2:
            break
    # It is painted a little into the wall, or their two blurred edges would leave a dark line between them.
    _paint(region, np.where(_depth_in(region, lung, radii) < 1, depth + 1.2, depth), rng.uniform(20, 60))
    return [*lesion.centre, lesion.diameter_mm, "mass"], lesion


def _place_nodules(
    chest: Scan, lung: Array, radii: Array, masses: list[Lesion], rng: np.random.Generator
) -> list[Placed]:
    nodules: list[Placed] = []
    centres: list[Array] = []
    for texture in rng.permutation(TEXTURES)[: rng.integers(2, 5)]:
        diameter = rng.uniform(7, 15) if texture == "ground_glass" else np.exp(rng.uniform(np.log(5), np.log(16)))
        while True:
            outward = _unit(rng.normal(size=3))
            if texture == "wall_attached":
                centre = lung + outward * (radii - 0.3 * diameter)
            else:
                centre = lung + outward * (radii - diameter) * rng.uniform(0.3, 1)
            if chest.around(centre, 0).hu.min() < -600 and all(np.linalg.norm(centre - c) > 22 for c in centres):
                break
        shape = rng.uniform(0.85, 1.15, 3)
        hu, edge = (rng.uniform(-620, -450), 2.5) if texture == "ground_glass" else (rng.uniform(-60, 60), 1.2)
        if any(np.linalg.norm(mass.points - centre, axis=1).min() < diameter / 2 + 8 for mass in masses):
            continue
        axes = diameter / 2 * shape / np.cbrt(shape.prod())
        _paint_ellipsoid(chest, centre, axes, hu, edge_mm=edge)
        centres.append(centre)
        region = chest.around(centre, axes)
        mask = Volume((_depth_in(region, centre, axes) > 0) & (_depth_in(region, lung, radii) > 0), region.affine)
        lesion = Lesion(cropped(mask), "ground_glass" if texture == "ground_glass" else "solid")
        nodules.append(([*centre, diameter, str(texture)], lesion))
    return nodules
