"""All that a labelled folder says of one scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lungfusion.candidates.matching import UNSIZED_RADIUS_MM
from lungfusion.datasets.case import FINDING, Case, ball_around
from lungfusion.datasets.inventory import Locate
from lungfusion.datasets.labels.corrections import Correction
from lungfusion.datasets.labels.formats import LabelFile
from lungfusion.datasets.labels.merging import merged_outlines, on_outline, paired, with_markups
from lungfusion.datasets.labels.placing import lesions_of
from lungfusion.datasets.labels.points import MARK, type_number
from lungfusion.datasets.labels.roles import Roles
from lungfusion.scans.lesion import Lesion
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.tables import XYZ


@dataclass(frozen=True, eq=False)
class ScanLabels:
    table: Path
    rows: pd.DataFrame
    """Of `table`."""
    excluded: pd.DataFrame
    files: Sequence[LabelFile]
    correction: Correction | None
    roles: Roles
    patient_id: str | None

    def case(self, scan: Scan, locate: Locate) -> Case:
        require_inside(scan, self.rows[XYZ].to_numpy(), self.rows.index, str(self.table))
        rows = self.rows[list(MARK)]
        lesions: list[Lesion] = []
        structures = [
            (file.path, each) for file in self.files for each in file.read(locate(file.path), scan, self.roles)
        ]
        if self.correction:
            corrected, lesions, further = self.correction.read(scan, locate, self.roles)
            rows, structures = _with_rows(rows, corrected[list(MARK)]), structures + further

        markups, excluded = [], self.excluded[FINDING].to_numpy(float).tolist()
        for path, each in structures:
            pieces, type_ = lesions_of(each, scan, path), type_number(each.role.type)
            if each.role.use == "excluded":
                excluded += [[*point, each.diameter_mm or 2 * UNSIZED_RADIUS_MM] for point in each.points]
                excluded += map(ball_around, pieces)
            else:
                markups += [[*point, each.diameter_mm, 1, type_] for point in each.points]
                lesions += pieces
        ignored, others = pd.DataFrame(excluded, columns=FINDING, dtype=float), rows[rows["class"] == 0]
        marks = with_markups(rows[rows["class"] == 1], pd.DataFrame(markups, columns=list(MARK)).astype(MARK))
        nodules, lesions = paired(marks, merged_outlines(lesions, scan), ignored)
        others = others[~on_outline(others[XYZ].to_numpy(), lesions).any(axis=1)]
        return Case(
            scan,
            self.patient_id or scan.patient_id or scan.seriesuid,
            nodules=nodules,
            excluded=ignored,
            non_nodules=others.fillna({"diameter_mm": 2 * UNSIZED_RADIUS_MM}),
            lesions=lesions,
        )


def _with_rows(rows: pd.DataFrame, corrected: pd.DataFrame) -> pd.DataFrame:
    """A finding that `labels.csv` has too is one nodule."""
    if rows.empty:
        return corrected
    is_nodule, is_found = rows["class"] == 1, corrected["class"] == 1
    return pd.concat([with_markups(rows[is_nodule], corrected[is_found]), rows[~is_nodule], corrected[~is_found]])
