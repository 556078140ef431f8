"""Merge LIDC readers' marks into objects (MFMPF section 4.1.2)."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from lungfusion.datasets.lidc_xml import Mark
from lungfusion.scans.scan import Array
from lungfusion.tables import XYZ

POINT_RADIUS_MM = 2.5  # two marks without outlines are one object within twice this


def merge_readers(marks: Sequence[Mark], origin: Array, steps: Array, slice_step: float | Array) -> pd.DataFrame:
    """One row an object: `kind`, centre, `diameter_mm` (-1 without an outline), `agreement`, `disputed`, `marks`.

    `origin` is the first pixel's position and `steps` the (3, 2) millimetres to the next column and
    row. An object is disputed when one reader calls it a nodule and another a non-nodule.
    """
    pixels = np.array([[mark.column, mark.row] for mark in marks]).reshape(-1, 2)
    table = pd.DataFrame(origin + pixels @ steps.T, columns=XYZ)
    volumes = np.array([mark.voxels for mark in marks]) * np.linalg.norm(steps, axis=0).prod() * slice_step
    table = table.assign(
        coordZ=[mark.z for mark in marks],
        diameter_mm=np.where(volumes > 0, np.cbrt(6 * volumes / np.pi), -1),
        kind=[mark.kind for mark in marks],
        reader=[mark.reader for mark in marks],
    )
    means = {column: (column, "mean") for column in (*XYZ, "diameter_mm")}
    clusters = _clusters(table)
    objects = table.groupby(clusters).agg(kind=("kind", "first"), **means, agreement=("reader", "nunique"))
    members = {cluster: list(compress(marks, clusters == cluster)) for cluster in objects.index}
    objects["marks"] = pd.Series(members, dtype=object)
    nodule, other = (objects.kind == "nodule").to_numpy(), (objects.kind == "non_nodule").to_numpy()
    opposed = (_closeness(objects) < 1) & (np.outer(nodule, other) | np.outer(other, nodule))
    return objects.assign(disputed=opposed.any(axis=1)).reset_index(drop=True)


def _closeness(table: pd.DataFrame) -> Array:
    """Distances over the sum of the radii: below 1, two marks overlap."""
    points = table[XYZ].to_numpy(float)
    radii = np.maximum(table.diameter_mm.to_numpy(float) / 2, POINT_RADIUS_MM)
    return cdist(points, points) / (radii[:, None] + radii)


def _clusters(table: pd.DataFrame) -> Array:
    """Join overlapping marks of one kind, closest first. Two marks by one reader are two objects."""
    closeness, kinds, readers = _closeness(table), table.kind.to_numpy(), table.reader.to_numpy()
    first, second = np.nonzero(np.triu((closeness < 1) & (kinds[:, None] == kinds), 1))
    clusters = np.arange(len(table))
    for pair in np.argsort(closeness[first, second], kind="stable"):
        one, other = clusters == clusters[first[pair]], clusters == clusters[second[pair]]
        if not set(readers[one]) & set(readers[other]):
            clusters[other] = clusters[first[pair]]
    return clusters
