"""Blend a piece of one scan into another."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from lungfusion.scans.scan import Array, Grid, Scan, Volume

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
    covered = ndimage.find_objects(np.minimum(weights.values, 1))[0][::-1]
    weights = weights.crop([axis.start for axis in covered], [axis.stop for axis in covered])
    low, high = weights.bounds()
    reach = np.maximum(high - centre, centre - low) + weights.spacing
    host = replace(host, hu=host.hu.copy())
    target = host.around(at, np.abs(np.linalg.inv(to_donor)) @ reach)

    def resampled(source: Grid, mode: str) -> Array:
        moved = np.eye(4)
        moved[:3] = np.column_stack([to_donor, centre - to_donor @ at])
        to_source = np.linalg.inv(source.affine) @ moved @ target.affine
        # Several readings through each host slice, so that thin-slice donors get its partial volume.
        count = int(np.clip(np.ceil(np.linalg.norm(to_source[:3, 2]) - 0.25), 1, 3))
        readings = [
            ndimage.affine_transform(
                source.voxels,
                to_source[2::-1, 2::-1],
                (to_source[:3, 3] + depth * to_source[:3, 2])[::-1],
                target.hu.shape,
                output=np.float32,
                order=1,
                mode=mode,
            )
            for depth in (np.arange(count) + 0.5) / count - 0.5
        ]
        return np.mean(readings, axis=0)

    cover = np.minimum(resampled(weights, "grid-constant") / FULL_WEIGHT, 1)
    added = cover * np.maximum(resampled(donor, "nearest") - target.hu, 0)
    target.hu[...] += np.rint(fade * added).astype(np.int16)
    return host
