"""One finding for each lesion: marks are merged where their outlines overlap."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from lungfusion.candidates.lungs import look_up
from lungfusion.candidates.thinning import strongest_apart
from lungfusion.detection.outliner import BATCH_SIZE
from lungfusion.findings.outline import Outline
from lungfusion.scans.lesion import SAME_LESION_OVERLAP, overlap
from lungfusion.scans.scan import Array

SAME_PLACE_MM = 5.0
SAME_BATCH_MM = 15.0  # nearer marks wait, since the first one's outline may cover them


def merge_marks(
    points: Array,
    logits: Array,
    is_finding: Array,
    masses: Mapping[int, Outline],
    outline: Callable[[Array], list[Outline]],
) -> tuple[dict[int, float], dict[int, Outline]]:
    """The logit of each row that is reported, and the outline of each that is a finding.

    `masses` are rows that have their outline already, and `outline` draws those of other rows. A mark above the
    threshold gives way only to a finding that covers it or overlaps it, and that then scores at least as high.
    """
    reported: dict[int, float] = {}
    findings: dict[int, Outline] = {}
    drawn, covered = dict(masses), np.zeros(len(points), bool)
    order = np.argsort(-logits, kind="stable")
    for row in [*masses, *(row for row in order[is_finding[order]] if row not in masses)]:
        if covered[row] and row not in masses:
            continue
        if row not in drawn:
            waiting = np.flatnonzero(is_finding & ~covered & ~np.isin(np.arange(len(points)), list(drawn)))
            batch = waiting[_apart(points[waiting], logits[waiting], SAME_BATCH_MM)[:BATCH_SIZE]]
            drawn |= zip(batch.tolist(), outline(batch), strict=True)
        owner = row if row in masses else _overlapped(drawn[row], findings, default=row)
        findings.setdefault(owner, drawn[row])
        inside = (look_up(drawn[row].mask, points) if owner == row else np.zeros(len(points), bool)) & ~covered
        inside[row] = True
        reported[owner] = max(reported.get(owner, -np.inf), logits[inside].max())
        covered |= inside

    # Marks below the threshold have no outline. They only fill in the FROC curve.
    rest = np.concatenate([list(findings), np.flatnonzero(~covered)]).astype(int)
    kept = rest[_apart(points[rest], np.where(covered[rest], np.inf, logits[rest]), SAME_PLACE_MM)]
    return {int(row): float(logits[row]) for row in kept} | reported, findings


def _apart(points: Array, logits: Array, distance_mm: float) -> Array:
    return strongest_apart(points, logits, np.full(len(points), distance_mm))


def _overlapped(outline: Outline, findings: Mapping[int, Outline], *, default: int) -> int:
    near = (row for row, other in findings.items() if _within_reach(outline, other))
    return next((row for row in near if overlap(outline.mask, findings[row].mask) >= SAME_LESION_OVERLAP), default)


def _within_reach(first: Outline, second: Outline) -> bool:
    """A quick test, since a scan may have hundreds of findings."""
    return math.dist(first.centre, second.centre) < 2 * (first.diameter_mm + second.diameter_mm)
