"""Every bright blob in the lungs, at five scales, with a few numbers that describe its shape."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from lungfusion.candidates.lungs import Lungs, look_up
from lungfusion.scans.lesion import bounding_box
from lungfusion.scans.scan import Array, Scan
from lungfusion.scans.smoothing import smooth

SIGMA_AND_PITCH_MM = ((1.1, 1.0), (1.7, 1.2), (2.6, 1.8), (4.0, 2.7), (6.0, 4.0))
CEILING_HU = 100  # bone and contrast count as soft tissue
MIN_RESPONSE_HU = 20
CONTEXT_MM = 10.0
NEIGHBOURS = np.array(sorted(product((-1, 0, 1), repeat=3), key=lambda step: np.abs(step).sum())[1:])
DIRECTIONS = NEIGHBOURS / np.linalg.norm(NEIGHBOURS, axis=1, keepdims=True)
SHELL_SIGMAS = (2.6, 4.5)
SHELL_RANKS = [0, 2, 6, 13, 22]


@dataclass(frozen=True)
class Blobs:
    points: Array
    diameters: Array
    features: Array


def find_blobs(scan: Scan, lungs: Lungs) -> Blobs:
    """The peaks of the Laplacian of Gaussian: some 50,000 in a chest."""
    corners = scan.world_to_voxel(lungs.search.voxel_to_world(bounding_box(lungs.search.values)))
    margin = CONTEXT_MM / scan.spacing
    chest = scan.crop(np.rint(corners[0] - margin).astype(int), np.rint(corners[1] + margin).astype(int) + 1)
    by_scale = [_at_scale(chest, lungs, sigma, pitch) for sigma, pitch in SIGMA_AND_PITCH_MM]
    return Blobs(*map(np.concatenate, zip(*by_scale, strict=True)))


def _at_scale(chest: Scan, lungs: Lungs, sigma: float, pitch: float) -> tuple[Array, Array, Array]:
    level = smooth(chest, pitch_mm=pitch, sigma_mm=sigma, ceiling_hu=CEILING_HU)
    strides = np.array([1, level.size[0], level.size[0] * level.size[1]])
    scale = sigma / pitch
    response = _negative_laplacian(level.hu).ravel()
    peaks = np.flatnonzero(response > MIN_RESPONSE_HU / scale**2)
    for step in NEIGHBOURS @ strides:
        peaks = peaks[response[peaks] >= response[peaks + step]]
    indices = np.column_stack(np.unravel_index(peaks, level.hu.shape)[::-1])
    inside = look_up(lungs.search, level.voxel_to_world(indices))
    peaks, indices = peaks[inside], indices[inside]

    before, at, after = (response[peaks[:, None] + side * strides] for side in (-1, 0, 1))
    between_voxels = (after - before) / np.maximum(2 * (2 * at - before - after), 1e-6)
    hu = level.hu.ravel()
    gradient, hessian = _derivatives(hu, peaks, strides)
    # A ball falls off in all three directions, a tube in two and a sheet in one.
    curvatures = np.linalg.eigvalsh(-hessian * scale**2)
    roundness = np.maximum(curvatures[:, 0], 0) ** 2 / np.maximum(curvatures[:, -1], 1)
    drops = [hu[peaks, None] - _shell(level, indices, sigmas * scale) for sigmas in SHELL_SIGMAS]
    contrasts = np.column_stack([np.linalg.norm(gradient, axis=1) * scale, curvatures, roundness, *drops])
    features = np.column_stack([np.full(len(peaks), np.log(sigma)), hu[peaks] / 300, np.arcsinh(contrasts / 10)])
    return level.voxel_to_world(indices + between_voxels), np.full(len(peaks), 2 * np.sqrt(3) * sigma), features


def _negative_laplacian(volume: Array) -> Array:
    """Zero on the faces of the volume, so that every peak has all its neighbours."""
    values = torch.from_numpy(volume)
    response = torch.zeros_like(values)
    inner = response[1:-1, 1:-1, 1:-1].add_(values[1:-1, 1:-1, 1:-1], alpha=6)
    for side in (slice(None, -2), slice(2, None)):
        inner.sub_(values[side, 1:-1, 1:-1]).sub_(values[1:-1, side, 1:-1]).sub_(values[1:-1, 1:-1, side])
    return response.numpy()


def _derivatives(values: Array, at: Array, strides: Array) -> tuple[Array, Array]:
    gradient = (values[at[:, None] + strides] - values[at[:, None] - strides]) / 2
    centre, plus, minus = at[:, None, None], strides[:, None] + strides, strides[:, None] - strides
    np.fill_diagonal(plus, strides)
    mixed = values[centre + plus] + values[centre - plus] - values[centre + minus] - values[centre - minus]
    return gradient, mixed / (4 - 3 * np.eye(3))


def _shell(level: Scan, indices: Array, radius: float) -> Array:
    """Readings on a sphere around each voxel, densest first. A vessel makes a few dense, and a wall half of them."""
    steps = np.rint(DIRECTIONS * radius).astype(int)
    around = tuple(indices[:, axis, None] + steps[:, axis] for axis in (2, 1, 0))
    readings = level.hu.ravel()[np.ravel_multi_index(around, level.hu.shape, mode="clip")]
    return np.sort(readings, axis=1)[:, ::-1][:, SHELL_RANKS]
