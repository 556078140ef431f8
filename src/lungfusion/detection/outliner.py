"""Find a chest's masses, and outline any lesion, with lesion_seg's two networks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from lungfusion.candidates.lungs import Lungs
from lungfusion.findings.outline import Outline, measure_outline
from lungfusion.scans.lesion import (
    LESION_TYPES,
    SAME_LESION_OVERLAP,
    SUBSOLID,
    LesionType,
    ball_diameter,
    centroid,
    cropped,
    overlap,
    volume_of,
)
from lungfusion.scans.lesion_grids import (
    CUBE_VOXELS,
    SEARCH_PITCH_MM,
    SEARCH_SHAPE,
    cube_image,
    cube_pitch,
    split_answer,
)
from lungfusion.scans.pyramid import Pyramid
from lungfusion.scans.resampling import grid_at, resample
from lungfusion.scans.scan import Array, Scan, Volume

Engine = Callable[[Tensor], Tensor]
"""Takes a batch on the CPU, and answers on any device."""

BATCH_SIZE = 32
UNKNOWN_DIAMETER_MM = 12.0
ROUNDS = 4
SETTLED_SCALE = 1.2
SETTLED_VOXELS = 2.0
MAX_GROWTH = 2.0  # a round
SEARCH_LEVEL = 0.3
SMALLEST_MARK_MM = 16.0
SMALLEST_MASS_MM = 25.0
LUNG_REACH_MM = 8.0
# Training draws subsolid lesions 2.5 times as often as they occur, which this takes out of their logits again.
TYPE_PRIOR = torch.tensor([-np.log(2.5) * (name in SUBSOLID) for name in LESION_TYPES])


@dataclass(frozen=True)
class _Sketch:
    """One round's answer."""

    shares: Volume
    type: LesionType
    confidence: float


@dataclass(frozen=True)
class Outliner:
    """`search_engine` runs `LesionSeg.search`, and `outline_engine` runs `LesionSeg.outline`."""

    search_engine: Engine
    outline_engine: Engine
    mass_threshold: float = 0.65

    def outline(self, scan: Scan, points: Array, diameters: Array | None = None) -> list[Outline]:
        """The lesion at each point (LPS millimetres). `diameters` are rough, and only say where to start."""
        points = np.reshape(points, (-1, 3))
        diameters = np.full(len(points), UNKNOWN_DIAMETER_MM) if diameters is None else diameters
        sketches = self._sketches(Pyramid(scan), points, [cube_pitch(each) for each in diameters])
        return [measure_outline(scan, each.shares, each.type, each.confidence) for each in sketches]

    def find_masses(self, scan: Scan, lungs: Lungs) -> list[Outline]:
        """Lesions of 25 mm and more that touch a lung, each once, the surest first.

        The search marks them, and the outlining network draws each and gives a second opinion. A mass's
        `confidence` is the product of the two networks' probabilities.
        """
        pyramid = Pyramid(scan)
        searched = self._search(pyramid, lungs)
        marks = [mark for mark in _marks(searched) if _touches(mark, lungs)]
        points = np.array([_middle(mark) for mark in marks])
        sketches = self._sketches(pyramid, points, [_pitch_for(mark) for mark in marks])
        found = []
        for sketch in sketches:
            probability = _support(searched, sketch.shares) * sketch.confidence
            is_large = ball_diameter(volume_of(sketch.shares)) >= SMALLEST_MASS_MM
            if probability >= self.mass_threshold and is_large and _touches(sketch.shares, lungs):
                found.append(measure_outline(scan, sketch.shares, sketch.type, probability))
        masses: list[Outline] = []
        for mass in sorted(found, key=lambda each: -each.volume_mm3):
            if all(overlap(mass.mask, larger.mask) < SAME_LESION_OVERLAP for larger in masses):
                masses.append(mass)
        return sorted(masses, key=lambda each: -each.confidence)

    @torch.no_grad()
    def _search(self, pyramid: Pyramid, lungs: Lungs) -> Volume:
        """The probability of a mass in each voxel, as the mean over the chest and its mirror image."""
        (low, high), size = lungs.mask.bounds(), SEARCH_SHAPE[:0:-1]
        pitches = np.maximum((high - low) / size, SEARCH_PITCH_MM)
        grid = grid_at((low + high) / 2, np.diag(pitches), size)
        chest = torch.from_numpy(pyramid.read(grid).hu)[None]
        plain, mirrored = self.search_engine(torch.stack([chest, chest.flip(-1)])).cpu().sigmoid()[:, 0]
        return _within(Volume(((plain + mirrored.flip(-1)) / 2).numpy(), grid.affine), pyramid.scan)

    def _sketches(self, pyramid: Pyramid, points: Array, pitches: list[float]) -> Iterator[_Sketch]:
        for start in range(0, len(points), BATCH_SIZE):
            yield from self._settle(pyramid, points[start : start + BATCH_SIZE], pitches[start : start + BATCH_SIZE])

    def _settle(self, pyramid: Pyramid, points: Array, pitches: list[float]) -> list[_Sketch]:
        """Each round centres a cube on the last outline and fits its pitch to it, until the two agree."""
        prompts = dict(enumerate(zip(points, pitches, strict=True)))
        sketches: dict[int, _Sketch] = {}
        for _ in range(ROUNDS):
            if not prompts:
                break
            sketches |= zip(prompts, self._draw(pyramid, list(prompts.values())), strict=True)
            unsettled = {}
            for row, (point, pitch) in prompts.items():
                shares = sketches[row].shares
                centre, wanted = centroid(shares), np.clip(_pitch_for(shares), pitch / MAX_GROWTH, pitch * MAX_GROWTH)
                is_off_scale = max(wanted / pitch, pitch / wanted) > SETTLED_SCALE
                if is_off_scale or np.linalg.norm(centre - point) > SETTLED_VOXELS * pitch:
                    unsettled[row] = centre, float(wanted)
            prompts = unsettled
        return [sketches[row] for row in range(len(points))]

    @torch.no_grad()
    def _draw(self, pyramid: Pyramid, prompts: list[tuple[Array, float]]) -> list[_Sketch]:
        grids = [grid_at(point, pitch * np.eye(3), [CUBE_VOXELS] * 3) for point, pitch in prompts]
        cubes = np.array([cube_image(pyramid.read(grid).hu, grid.spacing[0]) for grid in grids])
        voxels, types, is_lesion = split_answer(self.outline_engine(torch.from_numpy(cubes)).cpu())
        return [
            _Sketch(
                _central_piece(_within(Volume(logits.sigmoid().numpy(), grid.affine), pyramid.scan), point),
                LESION_TYPES[int((by_type + TYPE_PRIOR).argmax())],
                float(logit.sigmoid()),
            )
            for (point, _), grid, logits, by_type, logit in zip(prompts, grids, voxels, types, is_lesion, strict=True)
        ]


def _within(volume: Volume, scan: Scan) -> Volume:
    """Without what lies beyond the scan, where the networks saw only its outermost voxels drawn out."""
    reach = np.abs(scan.affine[:3, :3]).sum(axis=1) / 2
    low, high = scan.bounds()
    first = np.ceil(volume.world_to_voxel(low - reach)).astype(int)
    last = np.floor(volume.world_to_voxel(high + reach)).astype(int)
    return volume.crop(first, np.maximum(last, first) + 1)


def _central_piece(probabilities: Volume, point: Array) -> Volume:
    """The shares of the one connected piece that is most at the prompt. There always is one."""
    values = probabilities.values + np.float32(1e-12)
    values /= values.max()
    pieces, count = ndimage.label(values >= 0.5)
    chosen = 1
    if count > 1:
        indices = np.argwhere(pieces)
        distances = np.linalg.norm(indices[:, ::-1] - probabilities.world_to_voxel(point), axis=1)
        chosen = int(np.bincount(pieces[pieces > 0], np.exp(-distances / 2)).argmax())
    with_rim = ndimage.binary_dilation(pieces == chosen)
    # A faint halo of doubt would otherwise count as volume.
    return cropped(replace(probabilities, values=np.clip(1.25 * values - 0.125, 0, 1) * with_rim))


def _pitch_for(shares: Volume) -> float:
    solid = cropped(replace(shares, values=shares.values >= shares.values.max() / 2))
    return cube_pitch(ball_diameter(volume_of(solid)), float(((solid.size - 1) * solid.spacing).max()))


def _marks(probabilities: Volume) -> list[Volume]:
    """The search's connected pieces that could be a mass."""
    pieces, _ = ndimage.label(probabilities.values > SEARCH_LEVEL)
    marks = []
    for number, box in enumerate(ndimage.find_objects(pieces), start=1):
        crop = probabilities.crop([axis.start for axis in box[::-1]], [axis.stop for axis in box[::-1]])
        piece = pieces[box] == number
        if ball_diameter(volume_of(replace(crop, values=piece))) >= SMALLEST_MARK_MM:
            marks.append(replace(crop, values=crop.values * piece))
    return marks


def _middle(mark: Volume) -> Array:
    return centroid(replace(mark, values=mark.values**2))


def _support(searched: Volume, shares: Volume) -> float:
    """The search's probability in the better half of an outline.

    From a stray mark on the heart or the diaphragm, the outline grows to the whole organ, and then has none.
    """
    probabilities = resample(searched, shares, average=False).values[shares.values >= 0.5]
    return float(probabilities[probabilities >= np.median(probabilities)].mean())


def _touches(shares: Volume, lungs: Lungs) -> bool:
    """The lung mask leaves a mass out, so it is enough that some lung lies beside it."""
    low, high = shares.bounds()
    near = lungs.mask.around((low + high) / 2, (high - low) / 2 + LUNG_REACH_MM)
    lesion = resample(shares, near, average=False).values >= shares.values.max() / 2
    return bool((ndimage.maximum_filter(lesion, 2 * round(LUNG_REACH_MM / near.spacing[0]) + 1) & near.values).any())
