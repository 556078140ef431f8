"""`predict`'s outputs for one scan, after a reader has been through them.

They say the same thing three times, and a reader corrects only one or two. What was changed overrules the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lungfusion.datasets.inventory import Locate
from lungfusion.datasets.labels.drawing import Structure
from lungfusion.datasets.labels.formats import LabelFile
from lungfusion.datasets.labels.merging import on_outline, same_lesion
from lungfusion.datasets.labels.placing import lesions_of, on_grid
from lungfusion.datasets.labels.points import no_marks
from lungfusion.datasets.labels.roles import Roles
from lungfusion.errors import InputError
from lungfusion.scans.lesion import Lesion, shared_voxels
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.tables import XYZ

WHOLE, ADDED = "outlines", "added"  # how the names of files with all lesions, and with only further ones, start
OWN_OUTLINE_MM = 5.0  # how far from its outline a finding's mark may lie


@dataclass(frozen=True)
class Correction:
    files: Sequence[LabelFile]
    table: Path
    rows: pd.DataFrame | None
    """The scan's rows of `table`, if that exists."""
    reported: int = 0
    """How many findings `predict` made, if that is known."""

    def read(
        self, scan: Scan, locate: Locate, roles: Roles
    ) -> tuple[pd.DataFrame, list[Lesion], list[tuple[Path, Structure]]]:
        """The rows and the outlines that stand, and the structures that are still to be placed."""
        rows = no_marks().assign(finding=np.nan) if self.rows is None else self.rows
        require_inside(scan, rows[XYZ].to_numpy(), rows.index, str(self.table))
        drawn = {file: self._structures(file, scan, locate, roles) for file in self.files}
        original, edited = _sorted_out(drawn, scan)
        rows = _with_moved_rows_unnumbered(rows, original)
        kept = set(original) if self.rows is None else set(rows.finding[rows["class"] == 1].dropna().astype(int))
        standing = {number: original[number] for number in sorted(kept & original.keys())}
        whole = _whole_file(edited, list(standing.values()), scan)
        others = [(file.path, each) for file in edited if file is not whole for each in edited[file]]
        if whole is None:
            for row, number in rows.finding[rows.finding.isin(standing)].items():
                rows.loc[row, XYZ] = standing[int(number)].centre
            return rows, list(standing.values()), others

        if not original and self.rows is not None and whole.format == "image":
            self._require_erased(whole, edited[whole], kept, rows)
        rejected = [original[number] for number in original.keys() - kept]
        lesions = [
            lesion
            for each in edited[whole]
            if each.role.use == "lesion"
            for lesion in lesions_of(each, scan, whole.path)
            if not any(_lies_within(lesion, old) for old in rejected)
        ]
        others += [(whole.path, each) for each in edited[whole] if each.role.use != "lesion"]
        return _following(rows, lesions, original), lesions, others

    def _structures(self, file: LabelFile, scan: Scan, locate: Locate, roles: Roles) -> list[Structure]:
        """The values of `outlines.nii.gz` are findings, whatever the team's own label images mean by them."""
        return file.read(locate(file.path), scan, Roles() if file.format == "image" or file.summary.by_model else roles)

    def _require_erased(
        self, file: LabelFile, structures: Sequence[Structure], kept: set[int], rows: pd.DataFrame
    ) -> None:
        """Without the original outlines, a value may be the deleted finding or a lesion that was painted with it."""
        reported = max([self.reported, *rows.finding.dropna().astype(int)])
        for each in structures:
            if each.number <= reported and each.number not in kept:
                raise InputError(
                    f"{file.path}: still has label {each.number}, and {self.table} no longer has that finding; "
                    "erase the label, or restore the row"
                )


def _sorted_out(
    drawn: Mapping[LabelFile, list[Structure]], scan: Scan
) -> tuple[dict[int, Lesion], dict[LabelFile, list[Structure]]]:
    """The outlines that `predict` wrote, by finding, and the files that it did not write as they are now."""
    original: dict[int, Lesion] | None = None
    edited = {}
    # A script may change a segmentation and keep its maker, but nothing keeps the label image's gzip stream.
    for file in sorted(drawn, key=lambda file: file.format != "image"):
        if file.summary.by_model:
            found = {each.number: Lesion(on_grid(each.mask, scan, file.path)) for each in drawn[file] if each.mask}
            original = found if original is None else original
            if found.keys() == original.keys() and all(_is_equal(found[key], original[key]) for key in found):
                continue
        edited[file] = drawn[file]
    return original or {}, edited


def _whole_file(
    edited: Mapping[LabelFile, list[Structure]], standing: Sequence[Lesion], scan: Scan
) -> LabelFile | None:
    """The file that takes the place of the original outlines."""
    files = [file for file in edited if file.format != "markups" and not file.path.name.lower().startswith(ADDED)]
    if len(files) > 1:
        raise InputError(
            f"{files[0].path}: this and {files[1].path.name} were both saved by a viewer; delete the older one, or "
            f"start its name with '{ADDED}' if it holds further lesions"
        )
    if files and not files[0].path.name.lower().startswith(WHOLE):
        lesions = [lesion for each in edited[files[0]] for lesion in lesions_of(each, scan, files[0].path)]
        if not same_lesion(standing, lesions).any(axis=1).all():
            raise InputError(
                f"{files[0].path}: lacks some of the findings; start its name with '{WHOLE}' if those are false, or "
                f"with '{ADDED}' if it only adds to them"
            )
    return files[0] if files else None


def _with_moved_rows_unnumbered(rows: pd.DataFrame, original: Mapping[int, Lesion]) -> pd.DataFrame:
    """A row that was moved, or copied for another lesion, has nothing to do with the outline of its number."""
    rows = rows.copy()
    for row, number in rows.finding.dropna().items():
        lesion = original.get(int(number))
        if original and not (lesion and lesion.mask.contains(rows.loc[row, XYZ].to_numpy(float), OWN_OUTLINE_MM)):
            rows.loc[row, "finding"] = np.nan
    return rows


def _following(rows: pd.DataFrame, lesions: Sequence[Lesion], original: Mapping[int, Lesion]) -> pd.DataFrame:
    """A finding's row goes with its outline, and takes from it its size and any type."""
    is_finding = (rows.finding.notna() & (rows["class"] == 1)).to_numpy()
    points = rows[XYZ].to_numpy(copy=True)
    for place in np.flatnonzero(is_finding & rows.finding.isin(original)):
        points[place] = original[int(rows.finding.iloc[place])].centre
    rows = rows.assign(**dict(zip(XYZ, points.T, strict=True)), diameter_mm=rows.diameter_mm.mask(is_finding))
    on = on_outline(points, lesions)
    is_retyped = is_finding & on[:, [each.type is not None for each in lesions]].any(axis=1)
    return rows.assign(type=rows.type.mask(is_retyped, -1))[~is_finding | on.any(axis=1)]


def _lies_within(lesion: Lesion, other: Lesion) -> bool:
    return shared_voxels(lesion.mask, other.mask) == lesion.mask.values.sum()


def _is_equal(first: Lesion, second: Lesion) -> bool:
    return _lies_within(first, second) and _lies_within(second, first)
