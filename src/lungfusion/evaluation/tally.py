"""A detector's findings against the labels: a row for each lesion, and for each false finding."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from lungfusion.evaluation.froc import MAX_MARKS_PER_SCAN, Froc
from lungfusion.evaluation.outline_trials import dice
from lungfusion.evaluation.scored import Scored, match_scans
from lungfusion.evaluation.truth import TYPES, UNKNOWN, labelled_lesions, labelled_scans, size_group
from lungfusion.tables import XYZ

SCAN_GROUPS = ("maker", "kernel", "thickness")
LESION_GROUPS = ("size", "type")


@dataclass(frozen=True, eq=False)
class Tally:
    scans: pd.DataFrame
    """As `labelled_scans` gives them, with each one's `unit` in the FROC."""
    lesions: pd.DataFrame
    """As `labelled_lesions` gives them, with the `probability` of the best mark on each and whether it was `found`.

    A found one has its finding's `found_diameter_mm` and `found_type`, and if it is outlined their `dice`.
    """
    false: pd.DataFrame
    """The false findings, the surest first. Their `diameter_mm`, `size` and `type` are the detector's."""
    froc: Froc
    """Of all marks on all scans, also in a part."""

    def groups(self, *false: pd.DataFrame) -> list[tuple[str, str]]:
        """Those that the labels have, and so the same for every model; and the sizes and types of these `false`."""
        columns = [self.scans[by] for by in SCAN_GROUPS]
        columns += [pd.concat([table[by] for table in (self.lesions, *false)]) for by in LESION_GROUPS]
        return [(str(column.name), group) for column in columns for group in column.drop_duplicates().sort_values()]

    def part(self, by: str, group: str) -> Self:
        """Some scans with all that is in them; or some lesions, and the false findings that are like them."""
        scans = self.scans[self.scans[by] == group] if by in SCAN_GROUPS else self.scans
        lesions, false = (
            table[table.volume.isin(scans.index) if by in SCAN_GROUPS else table[by] == group]
            for table in (self.lesions, self.false)
        )
        froc = replace(self.froc, nodules=self.froc.nodules.loc[lesions.index])
        return replace(self, scans=scans, lesions=lesions, false=false, froc=froc)


def tally(scored: Scored) -> Tally:
    """Of the whole scans. `scored` must be calibrated."""
    store, marks = scored.patients, scored.marks.assign(score=scored.marks.probability)
    lesions = labelled_lesions(store)
    findings = marks[marks.is_finding].sort_values("logit", kind="stable", ignore_index=True)
    findings["diameter_mm"] = [each.diameter_mm if each else np.nan for each in findings.outline]
    findings["type"] = [each.type if each else UNKNOWN for each in findings.outline]

    # With its row as a finding's score, each lesion's score names the best finding on it.
    matched = match_scans(findings.assign(score=findings.index), lesions, store, np.inf)
    is_found = np.isfinite(matched.nodules.score)
    best = findings.reindex(matched.nodules.score.where(is_found, -1).astype(int)).set_axis(lesions.index)
    compared = best.outline[best.outline.notna() & (lesions.outlined >= 0)]
    dices = {row: dice(outline.mask, store.lesion(lesions.outlined[row]).mask) for row, outline in compared.items()}
    lesions = lesions.assign(
        probability=match_scans(marks, lesions, store, np.inf).nodules.score.replace(-np.inf, np.nan),
        found=is_found,
        found_diameter_mm=best.diameter_mm.astype(float),
        found_type=best.type,
        dice=pd.Series(dices, dtype=float),
    )
    false = matched.false_positives[["volume", *XYZ, "probability", "diameter_mm", "type"]][::-1]
    froc = match_scans(marks, lesions, store, MAX_MARKS_PER_SCAN)
    scans = labelled_scans(store).assign(unit=np.arange(froc.scans))
    return Tally(scans, lesions, false.astype({"type": TYPES}).assign(size=size_group(false.diameter_mm)), froc)
