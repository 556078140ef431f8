"""A small made-up chest. A package stores what each step made of it, and so notices code that would differ.

Stored packages depend on this chest and on what is read from it, so neither may ever change.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.special import logit

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.errors import InputError
from lungfusion.scans.lesion_grids import CUBE_VOXELS, SEARCH_PITCH_MM, cube_image, cube_pitch, split_answer
from lungfusion.scans.pyramid import Pyramid
from lungfusion.scans.resampling import grid_at
from lungfusion.scans.sampler import network_input
from lungfusion.scans.scan import Array, Scan
from lungfusion.scans.views import NestedCubes, OrthogonalSlices
from lungfusion.tables import XYZ

if TYPE_CHECKING:
    from lungfusion.detection.detector import Detector
    from lungfusion.detection.outliner import Outliner

BALLS = np.array([[-9, -12, -8, 3, 30], [11, 9, 10, 6, 350], [-10, 14, 7, 4.5, -450]])  # x, y, z, radius, HU
POINTS = np.array([*BALLS[:, :3], [27.3, 0.4, -1.2], [12.2, -15.1, -11.6]])
TOLERANCES = {
    "lung mask": 0.03,
    "candidate finder": 0.01,
    "sampling and window": 0.0005,
    "network": 0.05,  # a GPU's convolutions round to ten bits
    "scoring": 0.02,
    "sampling for outlines": 0.002,
    "outlining network": 0.03,
}


@cache
def probe_scan() -> Scan:
    grid = Scan(np.empty((32, 56, 56)), np.array([[1.3, 0, 0, -36], [0, 1.4, 0, -39], [0, 0, 2.5, -39], [0, 0, 0, 1]]))
    xyz = grid.offsets_from(np.zeros(3))
    hu = np.where((np.abs(xyz / [28, 31, 31]) ** 6).sum(axis=-1) < 1, -850.0, 40)
    for *centre, radius, density in BALLS:
        hu += (density - hu) * np.clip(0.5 + radius - np.linalg.norm(xyz - centre, axis=-1), 0, 1)
    hu += np.random.RandomState(0).uniform(-25, 25, hu.shape)  # the one generator whose stream NumPy has frozen
    return Scan(np.rint(hu).astype(np.int16), grid.affine)


@torch.inference_mode()
def answer_probe(detector: Detector) -> dict[str, list[float]]:
    scan, engines = probe_scan(), detector.engines
    lungs = find_lungs(scan)
    found = find_candidates(scan, lungs, len(BALLS), detector.ranker).sort_values(XYZ[1])
    image = network_input(scan, POINTS, detector.views, engines.device)
    answers = {
        "lung mask": np.log(lungs.mask.values.sum() * lungs.mask.spacing.prod()),
        "candidate finder": found.assign(blobness=logit(found.blobness) / 10).to_numpy(),
        "sampling and window": [
            _profile(network_input(scan, POINTS, kind())) for kind in (NestedCubes, OrthogonalSlices)
        ],
        "network": engines.network(image)[:, -1].cpu().numpy(),
        "scoring": detector.score(scan, POINTS),
    }
    return _as_lists(answers)


@torch.inference_mode()
def answer_outliner_probe(outliner: Outliner) -> dict[str, list[float]]:
    pyramid, centre = Pyramid(probe_scan()), POINTS[0]
    pitches = (cube_pitch(2 * BALLS[0, 3]), SEARCH_PITCH_MM)
    cubes = [pyramid.read(grid_at(centre, pitch * np.eye(3), [CUBE_VOXELS] * 3)).hu for pitch in pitches]
    voxels, _, _ = split_answer(outliner.outline_engine(torch.from_numpy(cube_image(cubes[0], pitches[0])[None])))
    answers = {
        "sampling for outlines": _profile(torch.from_numpy(np.array(cubes)) / 1000),
        "outlining network": float(voxels.sigmoid().sum().log1p()),
    }
    return _as_lists(answers)


def _as_lists(answers: Mapping[str, Any]) -> dict[str, list[float]]:
    return {step: np.ravel(answer).astype(float).round(5).tolist() for step, answer in answers.items()}


def _profile(image: torch.Tensor) -> Array:
    """For each point, the mean and a moment that a flip or a shift along any axis would change."""
    ramps = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, side) for side in image.shape[1:]), indexing="ij"))
    return torch.stack([image.flatten(1).mean(1), (image * ramps.sum(0)).flatten(1).mean(1)]).numpy()


def require_same_answers(
    stored: Mapping[str, list[float]], answer: Callable[[], Mapping[str, list[float]]], name: object
) -> None:
    try:
        answers = answer()
    except InputError:  # this code sees no lungs in the probe
        answers = {}
    for step, expected in stored.items():
        found = answers.get(step, [])
        if len(found) != len(expected) or not np.allclose(found, expected, rtol=0, atol=TOLERANCES[step]):
            raise InputError(
                f"{name}: was evaluated with other code: its {step} gave other values than the running code does; "
                "use it from the project that made it, or from an export, which carries that code"
            )
