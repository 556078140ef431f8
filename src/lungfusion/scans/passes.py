"""Divide parallel slices into the passes of the scanner that made them: phases, breaths or reconstructions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lungfusion.scans.image import Image
from lungfusion.scans.scan import Array

SAME_POSITION_MM = 0.01
MIN_SLICES = 3
WHOLE_REPEAT = 0.9  # of the positions; fewer repeats, with no tag of their own, are only duplicates
SEAM_MM = 10.0  # by which the slabs of one pass may overlap


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    """In the order of their keys."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [groups[each] for each in sorted(groups)]


def slice_normal(image: Image) -> Array:
    normal = np.cross(image.traits.steps[:3], image.traits.steps[3:])
    return normal / np.linalg.norm(normal)


def by_position(images: Sequence[Image]) -> list[list[Image]]:
    """The images at each place along their normal."""
    heights = np.array([image.position for image in images]) @ slice_normal(images[0])
    order = np.argsort(heights, kind="stable")
    starts = np.flatnonzero(np.diff(heights[order]) > SAME_POSITION_MM) + 1
    return [[images[row] for row in rows] for rows in np.split(order, starts)]


def split_passes(images: list[Image]) -> list[list[Image]]:
    """The earliest first. Slices that share a place, and that nothing tells apart, stay together."""
    tagged = _side_by_side(grouped(images, lambda image: (image.traits.reconstruction, image.traits.phase)))
    return [layer for part in tagged for stack in _layers(part) for layer in _interleaved(stack)]


def _side_by_side(groups: list[list[Image]]) -> list[list[Image]]:
    """Groups that cover the same stretch are passes. One that continues the last, as in step-and-shoot, joins it."""
    normal = slice_normal(groups[0][0])
    passes: list[list[Image]] = []
    covered = np.empty(0)
    for group in groups:
        heights = np.array([image.position for image in group]) @ normal
        if not passes or _overlap(heights, covered):
            passes.append([])
            covered = np.empty(0)
        passes[-1] += group
        covered = np.concatenate([covered, heights])
    everything = [image for group in groups for image in group]
    is_noise = min(map(len, passes)) < MIN_SLICES and len(by_position(everything)) >= WHOLE_REPEAT * len(everything)
    return [everything] if is_noise else passes


def _overlap(first: Array, second: Array) -> bool:
    shared_mm = min(first.max(), second.max()) - max(first.min(), second.min())
    return shared_mm > SEAM_MM or _share_within(first, second) > 0.5 or _share_within(second, first) > 0.5


def _share_within(heights: Array, others: Array) -> float:
    return float(((heights > others.min() - SAME_POSITION_MM) & (heights < others.max() + SAME_POSITION_MM)).mean())


def _layers(images: list[Image]) -> list[list[Image]]:
    """Where slices share places, the first at each place are one pass, the second another, and so on."""
    places = by_position(images)
    if len(images) < (1 + WHOLE_REPEAT) * len(places):
        return _without_repeats(places)
    if len(folders := grouped(images, lambda image: image.folder)) > 1 and all(
        len(by_position(folder)) >= WHOLE_REPEAT * len(places) for folder in folders
    ):
        return [layer for folder in folders for layer in _layers(folder)]
    ranked = [grouped(place, lambda image: (image.time, image.number, image.frame)) for place in places]
    layers = [[place[rank] for place in ranked if rank < len(place)] for rank in range(max(map(len, ranked)))]
    return [[image for tied in layer for image in tied] for layer in layers if len(layer) >= WHOLE_REPEAT * len(places)]


def _without_repeats(places: list[list[Image]]) -> list[list[Image]]:
    """The lower number wins each place, unless that would mix two sweeps of the table, or drop a later one."""
    kept = [image for place in places for image in grouped(place, lambda image: image.number)[0]]
    if sum(len(place) > 1 for place in places) < MIN_SLICES:
        return [kept]
    rank = {image: row for row, place in enumerate(places) for image in place}
    # Along one sweep, numbers rise or fall in step with the places.
    rising = grouped(rank, lambda image: image.number - rank[image])
    sweeps = min(rising, grouped(rank, lambda image: image.number + rank[image]), key=len)
    winners = set(kept)
    is_mixed = sum(not winners.isdisjoint(sweep) for sweep in sweeps) > 1
    is_later = any(len({image.time for image in place}) > 1 for place in places)
    if min(map(len, sweeps)) < MIN_SLICES or not (is_mixed or is_later):
        return [kept]
    passes = _side_by_side(sorted(sweeps, key=lambda sweep: min((image.time, image.number) for image in sweep)))
    return passes if len(passes) > 1 else [kept]


def _interleaved(images: list[Image]) -> list[list[Image]]:
    """Passes that lie half a step apart with no tag to tell them still give themselves away by their numbers."""
    ordered = [place[0] for place in by_position(images)]
    if len(ordered) < len(images) or len({image.name for image in images}) == 1:
        return [images]
    numbers = np.array([image.number for image in ordered])
    for count in (2, 3):
        strides = [set(np.diff(numbers[start::count]).tolist()) for start in range(count)]
        if len(ordered) >= count * MIN_SLICES and all(stride in ({1}, {-1}) for stride in strides):
            return sorted((ordered[start::count] for start in range(count)), key=lambda part: part[0].number)
    return [images]
