"""Label images: NIfTI, NRRD or MetaImage, in which 0 is background."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from lungfusion.datasets.labels.drawing import Structure, Summary
from lungfusion.datasets.labels.placing import MAX_LESIONS, box_of, uneven_positions
from lungfusion.datasets.labels.roles import Roles, Title
from lungfusion.errors import InputError
from lungfusion.scans.decoder import in_decoder
from lungfusion.scans.lesion import cropped
from lungfusion.scans.scan import Scan, Volume
from lungfusion.scans.volume_files import placements_disagree, read_volume_file

SAME_GRID_MM = 0.5
ROUNDING = 0.01  # NIfTI's scaling leaves whole numbers a little off
FLUSH = b"\0\0\xff\xff"


def summarise(path: Path) -> Summary:
    """No viewer flushes its gzip stream right after the header, as `predict` does."""
    with path.open("rb") as file:
        return Summary(by_model=path.name.endswith(".nii.gz") and FLUSH in file.read(400))


def read(path: Path, scan: Scan, roles: Roles) -> list[Structure]:
    labels = in_decoder(read_volume_file, path, name=path)
    labels = placed(labels, scan, path, is_disputed=placements_disagree(path))
    structures = []
    for value, mask in masks_by_value(labels, path).items():
        role = roles.of(Title(roles.value_names.get(value, str(value))), path)
        structures += [Structure(role, value, mask)] if role.use != "ignore" else []
    return structures


def placed(labels: Volume, scan: Scan, path: Path, *, is_disputed: bool = False) -> Volume:
    """Refuse an upright label image whose header cannot be believed."""
    if (labels.size == scan.size).all() and np.allclose(labels.bounds(), scan.bounds(), 0, SAME_GRID_MM):
        return replace(labels, affine=scan.affine)
    if sorted(labels.size) == sorted(scan.size):
        raise InputError(
            f"{path}: has its scan's size but another position or spacing, so its geometry was lost or is mirrored "
            "(RAS against LPS); save it on the scan's own grid"
        )
    if is_disputed or scan.geometry == "disputed":
        raise InputError(f"{path}: its place is ambiguous, since a qform and an sform disagree; save each with one")
    positions = uneven_positions(scan)
    if positions is not None and len(np.unique(positions, axis=0)) == labels.size[2]:
        raise InputError(
            f"{path}: has a slice for each image of a series whose slices are unevenly spaced, and so cannot say "
            "where they lie; export it as DICOM SEG or RTSTRUCT"
        )
    return labels


def masks_by_value(labels: Volume, path: Path) -> dict[int, Volume]:
    if not labels.values.any():
        return {}
    labels = cropped(labels)
    values = np.unique(labels.values[labels.values != 0])
    whole = np.rint(values)
    if len(values) > MAX_LESIONS or not ((np.abs(values - whole) < ROUNDING) & (values > 0)).all():
        raise InputError(f"{path}: does not hold labels; give 0 for background and whole numbers for lesions")
    numbers = np.zeros(labels.values.shape, np.int16)
    distinct = np.unique(whole[whole > 0])
    drawn = labels.values > 0.5
    numbers[drawn] = np.searchsorted(distinct, np.rint(labels.values[drawn])) + 1
    ranked = replace(labels, values=numbers)
    return {
        int(distinct[rank]): box_of(ranked, box, rank + 1) for rank, box in enumerate(ndimage.find_objects(numbers))
    }
