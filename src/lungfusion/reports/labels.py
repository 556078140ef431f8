"""Give each voxel to one finding, as a label image must."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lungfusion.findings.outline import Outline
from lungfusion.scans.scan import Array, Scan, Volume


def without_overlap(scan: Scan, outlines: Sequence[Outline]) -> list[Volume]:
    """Each outline's mask, less the voxels of those before it. One that they hide keeps the voxel at its centre."""
    # The system provides only those pages of the zeros that a lesion touches.
    labels = Volume(np.zeros(scan.hu.shape, np.min_scalar_type(len(outlines))), scan.affine)
    counts = np.zeros(len(outlines) + 1, int)
    boxes = []
    for number, outline in enumerate(outlines, 1):
        start = scan.first_voxel(outline.mask)
        boxes.append(box := labels.crop(start, start + outline.mask.size))
        free = outline.mask.values & (box.values == 0)
        box.values[free] = number
        counts[number] = np.count_nonzero(free)
    for number, outline in enumerate(outlines, 1):
        if not counts[number]:
            boxes[number - 1] = _claim_voxel(labels, counts, number, outline.centre)
    return [replace(box, values=box.values == number) for number, box in enumerate(boxes, 1)]


def _claim_voxel(labels: Volume, counts: Array, number: int, centre: Array) -> Volume:
    """Label the nearest voxel that is not another finding's last, and return a crop that holds it."""
    for reach_mm in 2.0 ** np.arange(12):
        box = labels.around(centre, reach_mm)
        spare = np.argwhere((box.values == 0) | (counts[box.values] > 1))
        if len(spare):
            nearest = tuple(spare[np.linalg.norm(box.voxel_to_world(spare[:, ::-1]) - centre, axis=1).argmin()])
            counts[box.values[nearest]] -= 1
            box.values[nearest], counts[number] = number, 1
            break
    return box
