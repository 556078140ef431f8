"""Make one list of a scan's lesions, however many rows, marks and outlines show each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from lungfusion.candidates.matching import UNSIZED_RADIUS_MM, hits
from lungfusion.datasets.case import FINDING
from lungfusion.datasets.labels.points import MARK, type_number
from lungfusion.scans.lesion import LESION_TYPES, Lesion, cropped, overlap
from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.tables import XYZ

SAME_LESION_SHARE = 0.5  # of the smaller outline
MIN_NODULE_MM = 3.0  # as in LUNA16; brushes and thresholds leave such specks
EDGE_MM = 1.0


def merged_outlines(lesions: Sequence[Lesion], scan: Scan) -> list[Lesion]:
    """Those that overlap become the voxels that at least half of them hold, as for LIDC's readers."""
    if len(lesions) < 2:
        return list(lesions)
    _, groups = connected_components(same_lesion(lesions, lesions), directed=False)
    return [_majority(list(compress(lesions, groups == group)), scan) for group in np.unique(groups)]


def same_lesion(first: Sequence[Lesion], second: Sequence[Lesion]) -> Array:
    """Shape (first, second)."""
    same = np.zeros((len(first), len(second)), bool)
    if same.size:
        ours, theirs = (np.array([each.mask.bounds() for each in lesions]) for lesions in (first, second))
        near = ((ours[:, None, 0] < theirs[:, 1] + EDGE_MM) & (theirs[:, 0] < ours[:, None, 1] + EDGE_MM)).all(axis=2)
        for one, other in np.argwhere(near):
            same[one, other] = overlap(first[one].mask, second[other].mask) > SAME_LESION_SHARE
    return same


def _majority(lesions: Sequence[Lesion], scan: Scan) -> Lesion:
    if len(lesions) == 1:
        return lesions[0]
    starts = np.array([scan.first_voxel(each.mask) for each in lesions])
    region = scan.crop(starts.min(axis=0), (starts + [each.mask.size for each in lesions]).max(axis=0))
    votes = Volume(np.zeros(region.hu.shape, np.int16), region.affine)
    for start, each in zip(starts - starts.min(axis=0), lesions, strict=True):
        votes.crop(start, start + each.mask.size).values[...] += each.mask.values
    types = [each.type for each in lesions if each.type]
    agreed = replace(votes, values=votes.values >= min(len(lesions) / 2, votes.values.max()))
    # A solid core within ground glass is a part-solid nodule.
    is_mixed = set(types) == {"solid", "ground_glass"}
    return Lesion(cropped(agreed), "part_solid" if is_mixed else max(types, key=types.count, default=None))


def with_markups(rows: pd.DataFrame, markups: pd.DataFrame) -> pd.DataFrame:
    """Markups on one lesion are one row, and a long and a short axis give their mean. A table's rows all stay."""
    rest, rows = markups.sort_values("diameter_mm", ascending=False), rows.reset_index(drop=True)
    listed = len(rows)
    while len(rest):
        is_same = hits(rest[XYZ].to_numpy(), _balls(rest[:1]))[:, 0]
        group, rest = rest[is_same], rest[~is_same]
        sized = group.dropna() if group.diameter_mm.notna().any() else group
        mark = sized[FINDING].mean().to_dict() | {"class": 1, "type": group.type.max()}
        on = np.flatnonzero(hits(np.array([mark[axis] for axis in XYZ]), _balls(rows[:listed]))[0])
        if not len(on):
            rows.loc[len(rows)] = mark
        elif np.isnan(rows.diameter_mm[on[0]]):
            rows.loc[on[0], FINDING] = [mark[column] for column in FINDING]
    return rows.astype(MARK)


def on_outline(points: Array, lesions: Sequence[Lesion]) -> Array:
    """Whether each point lies in each outline, on its edge or in its cavity. Shape (points, lesions)."""
    on = np.zeros((len(points), len(lesions)), bool)
    for column, lesion in enumerate(lesions):
        on[:, column] = np.linalg.norm(points - lesion.centre, axis=1) < lesion.diameter_mm / 2
        for row in np.flatnonzero(lesion.mask.contains(points, EDGE_MM) & ~on[:, column]):
            on[row, column] = (np.abs(lesion.points - points[row]) <= lesion.mask.spacing / 2 + EDGE_MM).all(1).any()
    return on


def paired(rows: pd.DataFrame, lesions: Sequence[Lesion], excluded: pd.DataFrame) -> tuple[pd.DataFrame, list[Lesion]]:
    """The nodules: these rows, and each outline that has none. A row and its outline fill each other's blanks."""
    rows, lesions = rows.reset_index(drop=True), list(lesions)
    points, centres = rows[XYZ].to_numpy(), np.array([each.centre for each in lesions]).reshape(-1, 3)
    on, in_ball = on_outline(points, lesions), hits(centres, _balls(rows)).T
    # A speck beside a lesion must not take its row.
    sizes = np.array([each.diameter_mm for each in lesions])
    distances = np.where(on | in_ball, cdist(points, centres) + 1000 * ~on + 2000 * (sizes < MIN_NODULE_MM), np.inf)
    is_repeat, is_new = on.any(axis=1) & rows.diameter_mm.isna().to_numpy(), sizes >= MIN_NODULE_MM
    while np.isfinite(distances).any():
        row, column = map(int, np.unravel_index(distances.argmin(), distances.shape))
        distances[row], distances[:, column], is_repeat[row], is_new[column] = np.inf, np.inf, False, False
        lesion = lesions[column]
        if np.isnan(rows.diameter_mm[row]):
            rows.loc[row, FINDING] = [*lesion.centre, lesion.diameter_mm]
        elif not in_ball[row, column]:
            rows.loc[row, XYZ] = lesion.centre
        if rows.type[row] < 0:
            rows.loc[row, "type"] = max([type_number(lesion.type), *rows.type[on[:, column] & is_repeat]])
        if rows.type[row] >= 0:
            lesions[column] = replace(lesion, type=LESION_TYPES[rows.type[row]])
    is_new &= ~hits(centres, excluded).any(axis=1)
    new = [
        [*each.centre, each.diameter_mm, 1, type_number(each.type)]
        for each, add in zip(lesions, is_new, strict=True)
        if add
    ]
    nodules = pd.DataFrame([*rows.loc[~is_repeat, list(MARK)].to_numpy(float), *new], columns=list(MARK)).astype(MARK)
    return nodules.assign(sized=nodules.diameter_mm.notna(), diameter_mm=_balls(nodules).diameter_mm), lesions


def _balls(marks: pd.DataFrame) -> pd.DataFrame:
    """As LUNA16 scores a finding without a diameter."""
    return marks.fillna({"diameter_mm": 2 * UNSIZED_RADIUS_MM})
