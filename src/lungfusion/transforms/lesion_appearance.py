"""What else a chest can show, and how scanners differ. None of it is a lesion."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy import ndimage

from lungfusion.datasets.donors import LUNG_HU
from lungfusion.datasets.implants import PLEURA_MM
from lungfusion.scans.resampling import along
from lungfusion.scans.scan import AIR_HU, Array
from lungfusion.transforms.lesion_cutting import smooth_noise
from lungfusion.transforms.patch import Patch

WIDE_PITCH_MM = 1.6  # from here on a patch shows enough of the chest to tell fluid from a lesion


@dataclass(eq=False)
class RandTissues(Randomizable, Transform):
    """More or less contrast medium, denser or thinner bone and fat, and a deeper or shallower breath."""

    prob: float = 0.8
    unenhanced: float = 0.6

    def __call__(self, patch: Patch) -> Patch:
        if self.R.uniform() < self.unenhanced and not patch.real and patch.pitch_mm > WIDE_PITCH_MM:
            # Without contrast medium the heart, the aorta and the hila are as dense as a mass.
            patch.image.hu[...] -= _soft_organs(patch) * np.maximum(patch.image.hu - self.R.uniform(25, 55), 0) * 0.95
        if self.R.uniform() < self.prob and not patch.real:
            hu = patch.image.hu
            hu += np.maximum(hu - 50, 0) * self.R.uniform(-0.7, 0.5)
            hu += np.clip(hu, -120, 0) * self.R.uniform(-0.5, 0.2)
            hu += np.clip(hu, LUNG_HU, 0) * (patch.depth.values > -PLEURA_MM) * self.R.uniform(-0.15, 0.08)
        return patch


@dataclass(eq=False)
class RandOrgans(Randomizable, Transform):
    """Normal things that look like a mass and that a few hosts lack: a wide `aorta`, and organs beside `bowel` gas."""

    aorta: float = 0.3
    bowel: float = 0.3

    def __call__(self, patch: Patch) -> Patch:
        if patch.real or patch.pitch_mm <= WIDE_PITCH_MM:
            return patch
        if self.R.uniform() < self.aorta:
            self._widen_aorta(patch)
        if self.R.uniform() < self.bowel:
            self._add_gas(patch)
        return patch

    def _widen_aorta(self, patch: Patch) -> None:
        """A winding tube to the left of the spine, from the arch down, with calcium in its wall."""
        image, (low, high) = patch.image, patch.host.box
        z = along(image, [0, 0, 1], high[2] - self.R.uniform(0.22, 0.32) * (high[2] - low[2]))
        sway = self.R.uniform(0, 12) * np.sin(z / self.R.uniform(30, 60) + self.R.uniform(0, 2 * np.pi))
        x = along(image, [1, 0, 0], patch.host.midline + self.R.uniform(20, 36)) + sway
        y = along(image, [0, 1, 0], low[1] + self.R.uniform(0.62, 0.74) * (high[1] - low[1]))
        y += 25 * np.exp(np.minimum(z, 0) / 20)  # the arch turns forwards
        within = (self.R.uniform(14, 22) - np.sqrt(x**2 + y**2 + np.maximum(z, 0) ** 2)) / patch.pitch_mm
        hu = image.hu
        hu += np.clip(0.5 + within, 0, 1) * np.maximum(self.R.uniform(25, 55) - hu, 0)
        plaques = np.maximum(smooth_noise(self.R, hu.shape, 20)[0].numpy() - 0.3, 0)
        hu += np.maximum(1 - np.abs(within - 0.5), 0) * plaques * self.R.uniform(0, 400)

    def _add_gas(self, patch: Patch) -> None:
        """Pockets of gas and of fat below the diaphragm."""
        image, (low, high) = patch.image, patch.host.box
        below = np.clip(-along(image, [0, 0, 1], low[2] + 0.22 * (high[2] - low[2])) / 10, 0, 1)
        abdomen = below * _soft_organs(patch) * np.clip((-patch.depth.values - 8) / 4, 0, 1)
        field = smooth_noise(self.R, image.hu.shape, max(round(len(image.hu) * patch.pitch_mm / 22), 2))[0].numpy()
        level = self.R.uniform(0.3, 0.9)
        for start, with_hu in ((level - 0.4, -100), (level, AIR_HU)):
            image.hu[...] += abdomen * np.clip(6 * (field - start), 0, 1) * (with_hu - image.hu)


def _soft_organs(patch: Patch) -> Array:
    """Roughly, 1 within the ribs and before the spine, and 0 at them."""
    low, high = patch.host.box
    (middle_x, middle_y, _), (half_width, half_depth, _) = (low + high) / 2, (high - low) / 2
    x, y = along(patch.image, [1, 0, 0], middle_x), along(patch.image, [0, 1, 0], middle_y)
    within_ribs = np.clip((0.92 - np.hypot(x / float(half_width), y / float(half_depth))) / 0.1, 0, 1)
    from_spine = np.hypot(x, np.minimum(y - float(0.55 * half_depth), 0))
    return within_ribs * np.clip((from_spine - 18) / 8, 0, 1)


@dataclass(eq=False)
class RandOpacities(Randomizable, Transform):
    """Fill some of the lungs' air, with these chances.

    `haze` grows towards the back, an `effusion` lies there with a meniscus, and `collapse` is a plate
    of airless lung or a whole dense region.
    """

    haze: float = 0.35
    effusion: float = 0.18
    collapse: float = 0.18

    def __call__(self, patch: Patch) -> Patch:
        if patch.real:
            return patch
        is_wide = patch.pitch_mm > WIDE_PITCH_MM
        if self.R.uniform() < self.haze:
            self._fill(patch, self._haze(patch) * (1 if is_wide else 0.4), 0)
        if is_wide and self.R.uniform() < self.collapse:
            self._fill(patch, self._plate(patch) if self.R.uniform() < 0.5 else self._dense_region(patch), 30)
        if is_wide and self.R.uniform() < self.effusion:
            self._fill(patch, self._effusion(patch), self.R.uniform(0, 25))
        return patch

    def _fill(self, patch: Patch, shares: Array, with_hu: float) -> None:
        hu, depth = patch.image.hu, patch.depth.values
        is_lung = (depth > 0) | ((depth > -PLEURA_MM) & (hu < -120))
        hu += np.clip(shares, 0, 1) * is_lung * np.maximum(with_hu - hu, -60)

    def _haze(self, patch: Patch) -> Array:
        back = patch.host.box[1][1]
        towards_back = np.clip(1 + along(patch.image, [0, 1, 0], back) / self.R.uniform(30, 160), 0, 1)
        shares = self.R.uniform(0, 0.2) + self.R.uniform(0.1, 0.8) * towards_back ** self.R.uniform(1, 2)
        return np.minimum(shares * (1 + self.R.uniform(0, 0.5) * self._patchy(patch)), 0.85)

    def _effusion(self, patch: Patch) -> Array:
        low, high = patch.host.box
        middle, quarter = (low + high) / 2, (high[0] - low[0]) / 4
        across = along(patch.image, [1, 0, 0], middle[0])
        meniscus = self.R.uniform(5, 35) * ((np.abs(across) - quarter) / quarter) ** 2
        slope = self.R.uniform(0, 0.3)  # there is more of it towards the diaphragm
        below = along(patch.image, [0, 1, -slope], high[1] - self.R.uniform(10, 55) - slope * middle[2]) + meniscus
        side = self.R.choice([-1, 0, 1])
        shares = np.clip(0.5 + below / patch.pitch_mm, 0, 1)
        compressed = self.R.uniform(0, 0.7) * np.clip(1 + below / self.R.uniform(5, 25), 0, 1)
        return np.maximum(shares, compressed) * (side * across >= 0)

    def _plate(self, patch: Patch) -> Array:
        through, normal = self._site_in(patch), self._direction()
        height = along(patch.image, normal, float(normal @ through)) + 3 * self._patchy(patch)
        squares = sum(along(patch.image, axis, at) ** 2 for axis, at in zip(np.eye(3), through, strict=True))
        half_thickness = self.R.uniform(2, 6) * (1 - squares / self.R.uniform(35, 80) ** 2)
        return np.clip((half_thickness - np.abs(height)) / patch.pitch_mm + 0.5, 0, 1)

    def _dense_region(self, patch: Patch) -> Array:
        """The part of one lung that lies beyond a fissure."""
        through, normal = self._site_in(patch), self._direction()
        midline = patch.host.midline
        same_lung = along(patch.image, [1, 0, 0], midline) * (through[0] - midline) > 0
        beyond = np.clip(along(patch.image, normal, float(normal @ through)) / self.R.uniform(4, 30), 0, 1)
        return same_lung * beyond * np.minimum(self.R.uniform(0.25, 0.7) + 0.2 * self._patchy(patch), 0.9)

    def _site_in(self, patch: Patch) -> Array:
        sites = patch.host.sites["free"][self.R.randint(len(patch.host.sites["free"]), size=8)]
        return sites[patch.image.contains(sites).argmax()]

    def _patchy(self, patch: Patch) -> Array:
        return smooth_noise(self.R, patch.image.hu.shape, self.R.randint(5, 20))[0].numpy()

    def _direction(self) -> Array:
        direction = self.R.normal(size=3)
        return direction / np.linalg.norm(direction)


@dataclass(eq=False)
class RandAcquisition(Randomizable, Transform):
    """Low dose, a soft or sharp kernel, thick slices, calibration, and a `short` scan that ends in the patch."""

    noise_hu: float = 90.0
    thickest_mm: float = 6.0
    thick: float = 0.35
    short: float = 0.15
    offset_hu: float = 20.0

    def __call__(self, patch: Patch) -> Patch:
        hu, pitch = patch.image.hu, patch.pitch_mm
        # Real tissue is never as even as a filled implant.
        hu += smooth_noise(self.R, hu.shape, self.R.randint(8, 28))[0].numpy() * self.R.uniform(2, self.offset_hu)
        if self.R.uniform() < 0.5:
            noise = torch.randn(hu.shape, generator=torch.Generator().manual_seed(self.R.randint(2**31))).numpy()
            hu += noise * (self.R.uniform() ** 2 * self.noise_hu * min(1, 0.9 / pitch))
        if self.R.uniform() < 0.6:
            side = self.R.uniform(-0.25, 0.25) * min(1, 1.5 / pitch)
            for axis in (1, 2):
                ndimage.correlate1d(hu, [side, 1 - 2 * side, side], axis, output=hu, mode="nearest")
        if self.R.uniform() < self.thick:
            width = self.R.uniform(2, self.thickest_mm) / pitch * (1.3 if pitch > 2 else 1)
            hu[...] = np.tensordot(_thick_slices(len(hu), width, self.R.uniform()), hu, 1)
        hu += self.R.uniform(-self.offset_hu, self.offset_hu)
        np.maximum(hu, AIR_HU, out=hu)
        if pitch > WIDE_PITCH_MM and self.R.uniform() < self.short:
            way, last = self.R.choice([-1, 1]), self.R.randint(len(hu) * 3 // 8)
            hu[::way][:last], patch.target[::way][:last] = hu[::way][last], -1
        return patch


def _thick_slices(count: int, width: float, phase: float) -> Array:
    """The matrix that averages `count` slices into ones that are `width` times as thick, and interpolates back."""
    thin, width = np.arange(count), max(width, 1)
    thick = np.arange(-1, count / width + 1) * width + (phase - 0.5) * width
    down = np.clip((width + 1) / 2 - np.abs(np.clip(thick, 0, count - 1)[:, None] - thin), 0, 1)
    up = np.maximum(1 - np.abs(thin[:, None] - thick) / width, 0)
    return ((up / up.sum(axis=1, keepdims=True)) @ (down / down.sum(axis=1, keepdims=True))).astype(np.float32)
