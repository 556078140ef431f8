"""Augmentation. Ours treats both classes alike; the MSH-CNN paper's, at the end, touches only nodules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from lungfusion.datasets.store import Store
from lungfusion.scans.crops import Blocks, upload
from lungfusion.scans.scan import AIR_HU, Array, Scan
from lungfusion.tables import XYZ
from lungfusion.transforms.batch import Batch

SURROUNDINGS_MM = (32.0, 32.0, 26.0)  # holds either model's grid, turned and scaled
AIRWAY_ABOVE_AIR_HU = 50.0


def random_turns(random: np.random.RandomState, count: int, tilt_degrees: float) -> Array:
    """Any turn about z, any flip and a small tilt. CT is blurred along z, so z stays near z."""
    angles = random.uniform(-1, 1, (count, 3)) * [180, tilt_degrees, tilt_degrees]
    return Rotation.from_euler("zyx", angles, degrees=True).as_matrix() * random.choice([-1, 1], (count, 1, 3))


@dataclass(eq=False)
class RandMoveGridd(Randomizable, Transform):
    """Turn, flip, scale and shift the grid.

    A point that is exactly centred on a nodule also moves by up to `off_centre` of the radius, as a
    detector's would.
    """

    field_scale: tuple[float, float] = (0.85, 1.25)
    shift_mm: float = 0.6
    tilt_degrees: float = 8.0
    off_centre: float = 0.6

    def __call__(self, data: Batch) -> Batch:
        count = len(data["point"])
        low, high = np.log(self.field_scale)
        scales = np.exp(self.R.uniform(low, high, (count, 1, 1)))
        directions = self.R.normal(size=(count, 3))
        distances = self.off_centre * data["diameter_mm"] / 2 * self.R.uniform(size=count) ** 2
        shifts = directions * (distances / np.linalg.norm(directions, axis=1))[:, None]
        shifts += self.R.uniform(-self.shift_mm, self.shift_mm, (count, 3))
        frames = random_turns(self.R, count, self.tilt_degrees) @ data["frame"] * scales
        return data | {"point": data["point"] + shifts, "frame": frames}


class RandLimitFieldd(Randomizable, Transform):
    """Crop samples from whole scans down to the size of the store's crops.

    Crops hold only nodules, so their edges would give the label away. After this, an edge is as
    likely in one class as in the other.
    """

    def __init__(self, store: Store, prob: float = 0.3) -> None:
        self.prob = prob
        crops = store.of_kind(store.nodules, "crop")
        bounds = [store.scan(volume).bounds() for volume in crops.volume]
        self._fields = np.reshape(bounds, (-1, 2, 3)) - crops[XYZ].to_numpy()[:, None]

    def __call__(self, data: Batch) -> Batch:
        if not len(self._fields):
            return data
        nodules = data["label"] == 1
        crop_share = data["is_crop"][nodules].mean()
        chances = np.where(nodules, self.prob, crop_share + (1 - crop_share) * self.prob)
        scans = list(data["scan"])
        for place in np.flatnonzero((self.R.uniform(size=len(scans)) < chances) & ~data["is_crop"]):
            corners = data["point"][place] + self._fields[self.R.randint(len(self._fields))]
            first, last = np.rint(scans[place].world_to_voxel(corners)).astype(int)
            scans[place] = scans[place].crop(first, last + 1)
        return data | {"scan": scans}


@dataclass(eq=False)
class RandThickSlicesd(Randomizable, Transform):
    """Average the slices of `prob` of the samples in groups, as a scanner does for a thick reconstruction."""

    prob: float = 0.15
    thickness_mm: tuple[float, float] = (3.0, 5.5)

    def __call__(self, data: Batch) -> Batch:
        scans = list(data["scan"])
        for place in np.flatnonzero(self.R.uniform(size=len(scans)) < self.prob):
            near = scans[place].around(data["point"][place], SURROUNDINGS_MM)
            group = round(self.R.uniform(*self.thickness_mm) / near.spacing[2])
            if 1 < group <= len(near.hu) // 2:
                scans[place] = _thickened(near, group, self.R.randint(group))
        return data | {"scan": scans}


def _thickened(scan: Scan, group: int, first: int) -> Scan:
    count = (len(scan.hu) - first) // group
    means = scan.hu[first : first + count * group].reshape(count, group, *scan.hu.shape[1:]).mean(axis=1, dtype="f4")
    affine = scan.affine.copy()
    affine[:3, 3] += affine[:3, 2] * (first + (group - 1) / 2)
    affine[:3, 2] *= group
    return replace(scan, hu=np.rint(means).astype(np.int16), affine=affine)


@dataclass(eq=False)
class RandHazed(Randomizable, Transform):
    """Fill up to `most` of the lung's air with tissue, unevenly, as a shallow breath, oedema or gravity does."""

    prob: float = 0.25
    most: float = 0.65
    unevenness: float = 0.15

    def __call__(self, data: Batch) -> Batch:
        count = _count(data["blocks"])
        is_hazy = self.R.uniform(size=count) < self.prob
        level, spread = self.R.uniform(size=(2, count, 1, 1, 1, 1))
        knots = self.most * level**1.5 + self.unevenness * spread * self.R.normal(size=(count, 1, 5, 5, 5))
        stacks = [self._hazed(blocks, is_hazy[rows], knots[rows]) for blocks, rows in _with_rows(data["blocks"])]
        return data | {"blocks": stacks}

    def _hazed(self, blocks: Blocks, is_hazy: Array, knots: Array) -> Blocks:
        if not is_hazy.any():
            return blocks
        voxels = blocks.above_air
        coarse = upload(knots[is_hazy].astype(np.float32), voxels.device)
        shares = functional.interpolate(coarse, voxels.shape[1:], mode="trilinear", align_corners=True)[:, 0]
        chosen = upload(np.flatnonzero(is_hazy), voxels.device)
        clear = voxels.index_select(0, chosen)
        air = (-AIR_HU - clear).clamp_(min=0) * (clear / AIRWAY_ABOVE_AIR_HU).clamp_(max=1)  # airways stay air
        hazy = clear.addcmul_(shares.clamp_(0, self.most), air)
        return replace(blocks, above_air=voxels.index_copy(0, chosen, hazy))


def _count(stacks: Sequence[Blocks]) -> int:
    return sum(len(blocks.above_air) for blocks in stacks)


def _with_rows(stacks: Sequence[Blocks]) -> Iterator[tuple[Blocks, slice]]:
    """Each stack, and its samples' places in the batch."""
    end = 0
    for blocks in stacks:
        yield blocks, slice(end, end := end + len(blocks.above_air))


@dataclass(eq=False)
class RandScannerd(Randomizable, Transform):
    """Vary noise, reconstruction kernel, slice thickness and calibration, on native voxels on the device."""

    noise_hu: float = 70.0
    low_dose: float = 0.1
    """The chance of twice the noise."""
    sharpen: float = 0.45
    blur: float = 0.25
    offset_hu: float = 30.0

    def __call__(self, data: Batch) -> Batch:
        stacks = data["blocks"]
        count, device = _count(stacks), stacks[0].above_air.device

        def each(low: float, high: float, prob: float) -> Array:
            return self.R.uniform(low, high, count) * (self.R.uniform(size=count) < prob)

        # Thin slices can be thickened a good deal; thick ones are as often sharpened.
        if_thin, if_thick, in_plane = each(0, 0.33, 0.5), each(-0.15, 0.1, 0.5), each(-self.sharpen, self.blur, 0.7)
        deviation = each(0, self.noise_hu, 0.6) * (1 + each(1, 1, self.low_dose)) / (1 - 2 * in_plane.clip(max=0))
        drawn = np.array([if_thin, if_thick, in_plane, deviation, each(-self.offset_hu, self.offset_hu, 0.5)], "f4")
        strengths = upload(drawn, device)[..., None, None, None]
        generator = torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(int(self.R.randint(2**31)))
        noise = torch.randn(max(blocks.above_air[0].numel() for blocks in stacks), generator=generator, device=device)
        return data | {"blocks": [_scanned(blocks, strengths[:, rows], noise) for blocks, rows in _with_rows(stacks)]}


def _scanned(blocks: Blocks, strengths: Tensor, noise: Tensor) -> Blocks:
    if_thin, if_thick, in_plane, deviation, offset = strengths
    is_thin = blocks.spacing[:, 2, None, None, None] < 1.9
    voxels = _three_taps(blocks.above_air, 1, torch.where(is_thin, if_thin, if_thick))
    voxels.addcmul_(deviation, noise[: voxels[0].numel()].view(voxels.shape[1:]))
    voxels = _three_taps(_three_taps(voxels, 2, in_plane), 3, in_plane)
    return replace(blocks, above_air=voxels.add_(offset).clamp_(min=0))


def _three_taps(voxels: Tensor, axis: int, side: Tensor) -> Tensor:
    """The filter (side, 1 - 2 * side, side) along one axis: a blur if `side` is positive, else a sharpening."""
    length = voxels.shape[axis] - 1
    filtered = voxels * (1 - 2 * side)
    filtered.narrow(axis, 1, length).addcmul_(side, voxels.narrow(axis, 0, length))
    filtered.narrow(axis, 0, length).addcmul_(side, voxels.narrow(axis, 1, length))
    for end in (0, length):
        filtered.narrow(axis, end, 1).addcmul_(side, voxels.narrow(axis, end, 1))
    return filtered


@dataclass(eq=False)
class RandPaperMoved(Randomizable, Transform):
    """MSH-CNN 4.3, on nodules only: one of 4 quarter turns and 27 shifts of 0, 1 or 2 voxels an axis."""

    def __call__(self, data: Batch) -> Batch:
        nodules = data["label"] == 1
        count = len(nodules)
        quarters = self.R.randint(4, size=(count, 1)) * nodules[:, None]
        turns = Rotation.from_euler("z", 90 * quarters, degrees=True).as_matrix().round()
        shifts = self.R.randint(3, size=(count, 3)) * nodules[:, None] * [scan.spacing for scan in data["scan"]]
        return data | {"point": data["point"] + shifts, "frame": data["frame"] @ turns}


@dataclass(eq=False)
class RandPaperNoised(Randomizable, Transform):
    """MSH-CNN 4.3: Gaussian noise on the windowed image of every nodule but the one original in 108."""

    variance: float = 0.4

    def __call__(self, data: Batch) -> Batch:
        image = data["image"]
        generator = torch.Generator(image.device).manual_seed(int(self.R.randint(2**31)))
        copies = upload(self.R.randint(108, size=len(image)) > 0, image.device)
        deviation = self.variance**0.5 * (data["label"].flatten() * copies).view(-1, *[1] * (image.ndim - 1))
        return data | {"image": image + deviation * torch.randn(image.shape, generator=generator, device=image.device)}
