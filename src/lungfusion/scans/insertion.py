"""Blend a piece of one scan into another."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from lungfusion.scans.lesion import cropped
from lungfusion.scans.resampling import covering, moved, resample
from lungfusion.scans.scan import Array, Scan, Volume

RIM_MM = 1.5
FULL_WEIGHT = 128  # half the inside value, so that interpolation does not thin the outermost slices


def soften(mask: Volume) -> Volume:
    """Blending weights in a byte: whole inside an outline, and fading over the nodule's blurred rim."""
    distance = ndimage.distance_transform_edt(mask.values == 0, sampling=mask.spacing[::-1])
    return replace(mask, values=np.rint(255 * np.clip(1 - distance / RIM_MM, 0, 1)).astype(np.uint8))


def ball(scan: Scan, centre: Array, radius_mm: float) -> Volume:
    """Blending weights for the part of `scan` around `centre`, fading over the outer half of the radius."""
    crop = scan.around(centre, radius_mm)
    distance = np.linalg.norm(crop.offsets_from(centre), axis=-1)
    return Volume(np.rint(255 * np.clip(1 - distance / radius_mm, 0, 1)).astype(np.uint8), crop.affine)


def insert(
    host: Scan, at: Array, donor: Scan, centre: Array, weights: Volume, *, to_donor: Array, fade: float = 1.0
) -> Scan:
    """A copy of `host` with what `weights` covers in `donor` moved from `centre` to `at`.

    `to_donor` turns and scales offsets from `at` into offsets from `centre`. Tissue is only ever
    added, so the host's vessels and chest wall stay and the nodule attaches to them. A `fade`
    below 1 thins a solid nodule towards ground glass.
    """
    to_host = np.linalg.inv(to_donor)
    weights = moved(cropped(weights), centre, at, to_host)
    host = replace(host, hu=host.hu.copy())
    target = covering(host, weights, weights.spacing.max() / 2)
    cover = np.minimum(resample(weights, target).values / FULL_WEIGHT, 1)
    tissue = resample(moved(Volume(donor.hu, donor.affine), centre, at, to_host), target, extend=True).values
    target.hu[...] += np.rint(fade * cover * np.maximum(tissue - target.hu, 0)).astype(np.int16)
    return host
