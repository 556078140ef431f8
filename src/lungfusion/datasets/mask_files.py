"""A team's own outlines: one volume for each scan, in which any value but zero is lesion."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from lungfusion.errors import InputError
from lungfusion.scans.lesion import Lesion, cropped
from lungfusion.scans.scan import Scan, Volume
from lungfusion.scans.volume_files import read_volume_file

MAX_LESIONS = 1000


def read_lesions(path: Path, scan: Scan) -> list[Lesion]:
    """Each connected piece of each label is one lesion."""
    labels = read_volume_file(path)
    on_grid = labels.values.shape == scan.hu.shape and np.allclose(labels.bounds(), scan.bounds(), atol=0.5)
    if not on_grid:
        raise InputError(f"{path}: has another size or position than its scan; save it on the scan's own grid")
    if not labels.values.any():
        return []
    labels = cropped(replace(labels, affine=scan.affine))
    values = np.unique(labels.values[labels.values != 0])
    if len(values) > MAX_LESIONS or (values != np.rint(values)).any():
        raise InputError(f"{path}: does not hold labels; give 0 for background and whole numbers for lesions")
    return [Lesion(piece) for value in values for piece in _pieces(replace(labels, values=labels.values == value))]


def _pieces(mask: Volume) -> list[Volume]:
    mask = cropped(mask)
    numbers, count = ndimage.label(mask.values, np.ones((3, 3, 3)))
    return [cropped(replace(mask, values=numbers == number + 1)) for number in range(count)]
