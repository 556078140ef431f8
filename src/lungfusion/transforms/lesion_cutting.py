"""Cut a patch for lesion_seg out of its scan, and implant its lesions."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from lungfusion.datasets.hosts import Place
from lungfusion.datasets.implants import implant_in
from lungfusion.scans.lesion_grids import CUBE_VOXELS, FINEST_PITCH_MM, SEARCH_PITCH_MM, cube_pitch
from lungfusion.scans.pyramid import COARSE_PITCH_MM, Pyramid
from lungfusion.scans.resampling import covering, grid_at, resample
from lungfusion.scans.scan import Array, Volume
from lungfusion.transforms.augmentation import random_turns
from lungfusion.transforms.patch import Patch

SEARCHED_MM = 18.0  # the search is to mark lesions from this size on
CROP_REACH_MM = (17.0, 17.0, 25.0)
EMPTY_PLACES: tuple[Place, ...] = ("outside", "outside", "outside", "hilum", "wall")


def smooth_noise(random: np.random.RandomState, shape: tuple[int, ...], knots: int, channels: int = 1) -> Tensor:
    """Fields of about unit size, shape (channels, *shape), that vary over a `knots`th of each axis."""
    field = torch.from_numpy(random.normal(size=(channels, knots, knots, knots))).float()
    for length in shape:
        weights = functional.interpolate(torch.eye(knots)[None], length, mode="linear", align_corners=True)[0]
        field = torch.tensordot(field, weights, ([1], [0]))
    return field


def _body_frame(random: np.random.RandomState, stretch: float) -> Array:
    """A patient of another build who lies a little askew. Left and right may swap, but the back stays behind."""
    turn = Rotation.from_euler("zyx", random.normal(0, [8, 4, 4]), degrees=True).as_matrix()
    scales = np.exp(random.uniform(-stretch, stretch, 3) + random.uniform(-stretch, stretch) / 2)
    return turn * scales * [random.choice([-1, 1]), 1, 1]


def _cut_host(patch: Patch, pyramid: Pyramid, grid: Volume, warp_mm: Tensor | None) -> None:
    patch.image = pyramid.read(grid, warp_mm)
    patch.depth = resample(patch.host.depth, grid, extend=True, average=False, warp_mm=warp_mm)
    patch.target = np.zeros(grid.values.shape, np.float32)


@dataclass(eq=False)
class RandCutChest(Randomizable, Transform):
    """A part of the host at the search's pitch, stretched and warped, with the mass anywhere in it."""

    voxels: int = 48
    stretch: float = 0.18
    warp_mm: float = 8.0

    def __call__(self, patch: Patch) -> Patch:
        host, field_mm = patch.host, self.voxels * SEARCH_PITCH_MM
        near = patch.implants[0].at if patch.implants else host.site("outside", self.R)
        centre = near + self.R.uniform(-0.36, 0.36, 3) * field_mm
        # Mostly within the chest, since the air around the patient teaches nothing.
        low, high = host.box
        inset = np.minimum(self.R.uniform(0.15, 0.4) * field_mm, (high - low) / 2)
        centre = np.clip(centre, low + inset * [1, 1, 0.3], high - inset)  # the upper abdomen looks like masses
        grid = grid_at(centre, SEARCH_PITCH_MM * _body_frame(self.R, self.stretch), [self.voxels] * 3)
        knots = self.R.randint(4, 9)
        warp = smooth_noise(self.R, grid.values.shape, knots, 3).movedim(0, -1)
        warp *= self.R.uniform(0.3, 1.5) * self.warp_mm * 4 / (knots - 1)
        patch.pitch_mm = SEARCH_PITCH_MM
        _cut_host(patch, host.pyramid, grid, warp)

        for lesion in host.lesions:
            if lesion.diameter_mm >= SEARCHED_MM and grid.contains(lesion.centre, lesion.diameter_mm):
                np.maximum(patch.target, resample(lesion.mask, grid, warp_mm=warp).values, out=patch.target)
        for *point, radius in host.unoutlined[host.unoutlined[:, 3] >= SEARCHED_MM / 2]:
            patch.target[np.linalg.norm(grid.offsets_from(point) + warp.numpy(), axis=-1) < radius + 4] = -1
        return patch


@dataclass(eq=False)
class RandCutCube(Randomizable, Transform):
    """A cube around a prompt, as in any round of outlining.

    `rough` of the prompts are a finder's: anywhere in the lesion, with a size that may be far off. The
    others are near the lesion's centre and size, as after a first outline.
    """

    rough: float = 0.35
    zoom: tuple[float, float] = (0.7, 1.25)
    warp_voxels: float = 0.7

    def __call__(self, patch: Patch) -> Patch:
        centre, pitch = self._prompt(patch)
        if patch.role == "mass" or (patch.role == "empty" and pitch > COARSE_PITCH_MM):
            frame = _body_frame(self.R, 0.15)
        else:
            frame = random_turns(self.R, 1, 6)[0] * np.exp(self.R.uniform(-0.1, 0.1, 3))
        # A zoom makes the lesion one of another size, and its pitch must follow.
        zoom = np.exp(self.R.uniform(*np.log(self.zoom))) if patch.real else 1.0
        patch.pitch_mm = max(pitch * zoom, FINEST_PITCH_MM)
        grid = grid_at(centre, patch.pitch_mm / zoom * frame, [CUBE_VOXELS] * 3)
        warp = None
        if patch.role != "nodule":
            warp = smooth_noise(self.R, grid.values.shape, 4, 3).movedim(0, -1)
            middle = warp[CUBE_VOXELS // 2, CUBE_VOXELS // 2, CUBE_VOXELS // 2]
            warp = (warp - middle) * self.R.uniform(0, 1.5 * self.warp_voxels) * patch.pitch_mm
        if patch.real:
            scan, lesion = patch.real
            patch.image = Pyramid(covering(scan, grid, 5)).read(grid, warp)
            patch.target = resample(lesion.mask, grid, warp_mm=warp).values
            return patch
        pyramid = patch.host.pyramid
        if patch.role == "empty" and pitch < 1.2 and self.R.uniform() < 0.4:
            # Crops hold only lesions, so their edges would give the answer away.
            pyramid = Pyramid(pyramid.scan.around(centre, CROP_REACH_MM))
        _cut_host(patch, pyramid, grid, warp)
        if patch.role == "empty":
            patch.target[...] = -1
        return patch

    def _prompt(self, patch: Patch) -> tuple[Array, float]:
        if patch.role == "empty":
            if self.R.uniform() < 0.35:
                return patch.host.site("vessel", self.R), cube_pitch(np.exp(self.R.uniform(1.6, 3.2)))
            place = EMPTY_PLACES[self.R.randint(len(EMPTY_PLACES))]
            return patch.host.site(place, self.R), cube_pitch(np.exp(self.R.uniform(3.2, 4.7)))
        if patch.real:
            points, diameter = patch.real[1].points, patch.real[1].diameter_mm
            centre = points.mean(axis=0)
        else:
            parts = [implant.points(patch.host) for implant in patch.implants]
            volumes = np.array([implant.diameter_mm(patch.host) ** 3 for implant in patch.implants])
            weights = np.repeat(volumes / np.maximum([len(part) for part in parts], 1), [len(part) for part in parts])
            points, diameter = np.concatenate(parts), np.cbrt(volumes.sum())
            centre = np.average(points, axis=0, weights=weights)
        extent = np.ptp(points, axis=0).max()
        if self.R.uniform() < self.rough:
            error = np.exp(self.R.uniform(-1.0, 0.5))
            prompt = points[self.R.randint(len(points))] + self.R.normal(0, 0.4, 3)
        else:
            error = np.exp(self.R.normal(0, 0.15))
            prompt = centre + self.R.normal(0, 0.06 * diameter, 3)
        return prompt, cube_pitch(error * diameter, error * extent)


class ImplantLesions(Transform):
    """Implant the patch's lesions in its image, and add all but the neighbours to its target."""

    def __call__(self, patch: Patch) -> Patch:
        for implant in (*patch.neighbours, *patch.implants):
            shares = implant_in(patch.image, implant, patch.host, patch.depth)
            if implant in patch.implants:
                start = patch.image.first_voxel(shares)
                target = Volume(patch.target, patch.image.affine).crop(start, start + shares.size).values
                np.maximum(target, shares.values, out=target, where=shares.values > 0)
        return patch
