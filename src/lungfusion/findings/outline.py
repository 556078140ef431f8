"""A finding's outline, and the measurements that a radiologist takes of it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from lungfusion.scans.lesion import LesionType, ball_diameter, centroid, cropped, volume_of
from lungfusion.scans.resampling import covering, resample
from lungfusion.scans.scan import Array, Scan, Volume

CHORDS = 65  # across the long axis, of which the longest is the short axis
CHORD_SAMPLES = 129


@dataclass(frozen=True, eq=False)
class Outline:
    """Positions are LPS millimetres."""

    mask: Volume
    """Boolean, on the scan's own grid, cropped to the lesion, and never empty."""
    centre: Array
    """The centre of mass, or the voxel of the lesion that is nearest to it."""
    volume_mm3: float
    """Finer than the mask's voxels, so that it changes little with the slices' thickness."""
    slice: int
    """The index k in the scan at which the lesion is largest."""
    long_axis: Array
    """The ends, shape (2, 3), of the longest diameter on that slice."""
    short_axis: Array
    """The ends of the longest diameter at a right angle to it."""
    mean_hu: float
    """Without the rim, which is partly lung."""
    type: LesionType
    confidence: float
    """The outlining network's probability that this is a lesion at all."""

    @property
    def diameter_mm(self) -> float:
        """That of a ball of the same volume, as in LUNA16."""
        return ball_diameter(self.volume_mm3)

    @property
    def long_axis_mm(self) -> float:
        return float(np.linalg.norm(self.long_axis[1] - self.long_axis[0]))

    @property
    def short_axis_mm(self) -> float:
        return float(np.linalg.norm(self.short_axis[1] - self.short_axis[0]))


def measure_outline(scan: Scan, shares: Volume, type: LesionType = "solid", confidence: float = 1.0) -> Outline:
    """`shares` lies on any grid, and says how much of each voxel is lesion, from 0 to 1. Some must be."""
    shares = cropped(shares)
    region = covering(scan, shares, shares.spacing.max() / 2)
    native = resample(shares, region)
    centre = centroid(shares)
    if not native.values.any():  # it lies beside the scan, or between the centres of its voxels
        i, j, k = np.clip(np.rint(region.world_to_voxel(centre)).astype(int), 0, region.size - 1)
        native.values[k, j, i] = 1
    # A lesion that is thinner than a slice fills no voxel, and still has an edge.
    native.values[...] /= native.values.max()
    inside = native.values >= 0.5
    k = _largest_slice(native.values, inside)
    long_axis, short_axis = _axes(native, k)
    mask = cropped(replace(native, values=inside))
    return Outline(
        mask=mask,
        centre=_nearest_inside(mask, centre),
        volume_mm3=volume_of(shares),
        slice=k + int(scan.first_voxel(region)[2]),
        long_axis=long_axis,
        short_axis=short_axis,
        mean_hu=float(region.hu[native.values >= 0.9].mean()),
        type=type,
        confidence=confidence,
    )


def _largest_slice(shares: Array, inside: Array) -> int:
    """Of slices with equally many voxels, the one that they fill best."""
    return int(np.lexsort([shares.sum(axis=(1, 2)), inside.sum(axis=(1, 2))])[-1])


def _nearest_inside(mask: Volume, point: Array) -> Array:
    index = np.rint(mask.world_to_voxel(point)).astype(int)
    if ((index >= 0) & (index < mask.size)).all() and mask.values[tuple(index[::-1])]:
        return point
    voxels = mask.voxel_to_world(np.argwhere(mask.values)[:, ::-1])
    return voxels[np.linalg.norm(voxels - point, axis=1).argmin()]


def _axes(shares: Volume, k: int) -> tuple[Array, Array]:
    """The long and the short axis on slice `k`. They end where the shares pass one half."""
    plane, pixel_mm = np.pad(shares.values[k].T, 1), shares.spacing[:2]
    edge = _edge(plane) * pixel_mm
    corners = edge[ConvexHull(edge, qhull_options="QJ").vertices]
    distances = cdist(corners, corners)
    long_axis = corners[list(np.unravel_index(distances.argmax(), distances.shape))]

    along = long_axis[1] - long_axis[0]
    across = np.array([-along[1], along[0]])
    reach = (corners - long_axis[0]) @ across / (across @ across)
    offsets = np.linspace(reach.min(), reach.max(), CHORD_SAMPLES)
    chords = long_axis[0] + np.linspace(0, 1, CHORDS)[:, None, None] * along + offsets[:, None] * across
    inside = ndimage.map_coordinates(plane, np.moveaxis(chords / pixel_mm, -1, 0), order=1) >= 0.499
    first, last = inside.argmax(axis=1), CHORD_SAMPLES - 1 - inside[:, ::-1].argmax(axis=1)
    lengths = np.where(inside.any(axis=1), last - first, -1)
    longest = np.flatnonzero(lengths == lengths.max())
    chord = longest[len(longest) // 2]
    short_axis = chords[chord, [first[chord], last[chord]]]

    def in_world(ends: Array) -> Array:
        return shares.voxel_to_world(np.column_stack([ends / pixel_mm - 1, [k, k]]))

    return in_world(long_axis), in_world(short_axis)


def _edge(plane: Array) -> Array:
    """The places between neighbouring pixels at which `plane` passes one half."""
    places = []
    for step, (here, there) in zip(np.eye(2), ((plane[:-1], plane[1:]), (plane[:, :-1], plane[:, 1:])), strict=True):
        passes = (here >= 0.5) != (there >= 0.5)
        share = (0.5 - here[passes]) / (there[passes] - here[passes])
        places.append(np.argwhere(passes) + share[:, None] * step)
    return np.concatenate(places)
