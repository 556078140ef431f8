"""Move a detector's threshold until its findings meet a site's target."""

from dataclasses import dataclass, replace

import numpy as np

from lungfusion.detection.detector import Detector
from lungfusion.errors import InputError
from lungfusion.evaluation.scored import Scored, match_scans
from lungfusion.evaluation.truth import labelled_lesions
from lungfusion.scans.scan import Array

MAX_FP_PER_SCAN = 20  # with many more findings the finder searches deeper, and the scores would no longer hold
ROUNDS = 5


@dataclass(frozen=True)
class Target:
    """At most this many false findings a scan, or at least this share of the lesions found."""

    fp_per_scan: float | None = None
    sensitivity: float | None = None

    def __post_init__(self) -> None:
        if (self.fp_per_scan is None) == (self.sensitivity is None):
            raise InputError("a threshold meets one target; give either --fp-per-scan or --sensitivity")
        if self.fp_per_scan is not None and not 0 <= self.fp_per_scan <= MAX_FP_PER_SCAN:
            raise InputError(f"--fp-per-scan {self.fp_per_scan:g}: is out of range; give 0 to {MAX_FP_PER_SCAN}")
        if self.sensitivity is not None and not 0 < self.sensitivity <= 1:
            raise InputError(f"--sensitivity {self.sensitivity:g}: is not a share; give one above 0 and up to 1")

    def __str__(self) -> str:
        if self.sensitivity is None:
            return f"at most {self.fp_per_scan:g} false findings a scan"
        return f"a sensitivity of at least {self.sensitivity:g}"

    def is_met(self, fp_per_scan: Array, sensitivity: Array) -> Array:
        return fp_per_scan <= self.fp_per_scan if self.sensitivity is None else sensitivity >= self.sensitivity


def meet_target(detector: Detector, scored: Scored, target: Target) -> tuple[Detector, Scored]:
    """The detector at the best threshold that meets the target on these scans, and its marks there.

    Only findings are outlined and merged, so each threshold is tried on the marks that it gives itself.
    """
    if target.fp_per_scan is not None:  # a false finding that is still in pieces would count several times
        detector, scored = _moved(detector, scored, _choose(scored, target, spare=target.fp_per_scan + 1))
    for _ in range(ROUNDS):
        detector, scored = _moved(detector, scored, logit := _choose(scored, target))
        if target.is_met(*_rates(scored, np.array([logit]))[1:]).all():
            return detector, scored
    raise InputError(f"no threshold settles at {target} on these scans; ask for a little less")


def _moved(detector: Detector, scored: Scored, logit: float) -> tuple[Detector, Scored]:
    point = detector.manifest.operating_point
    point = replace(point, threshold=float(point.probability(logit)))
    detector = detector.with_settings(operating_point=point, calibrated_on="finder")
    return detector, scored.marked_by(detector).calibrated(point)


def _choose(scored: Scored, target: Target, spare: float = 0) -> float:
    """The logit that finds the most within a rate of false findings, or makes the fewest at a sensitivity."""
    logits, false, found = _rates(scored)
    meets = target.is_met(false - spare, found)
    if target.sensitivity is None:
        if not target.is_met(false, found).any():
            raise InputError(
                f"the search for masses alone makes {false[-1]:.3g} false findings a scan, and the threshold does not "
                "govern it; allow that many, or label the masses that these scans have"
            )
        return float(logits[meets][0])
    if meets[-1]:
        raise InputError(f"the search for masses alone reaches {target}; label more nodules, or give --fp-per-scan")
    if not (usable := meets & (false <= MAX_FP_PER_SCAN)).any():
        best = found[false <= MAX_FP_PER_SCAN].max(initial=0)
        raise InputError(
            f"no threshold gives {target} with up to {MAX_FP_PER_SCAN} false findings a scan; the most is "
            f"{np.floor(1000 * best) / 1000:g}, so ask for that or less"
        )
    return float(logits[usable][-1])


def _rates(scored: Scored, logits: Array | None = None) -> tuple[Array, Array, Array]:
    """Thresholds, by default those halfway between marks; and at each the false findings a scan and the sensitivity."""
    marks = scored.marks.assign(score=scored.marks.logit.mask(scored.marks.is_mass, np.inf))
    froc = match_scans(marks, labelled_lesions(scored.patients), scored.patients, np.inf)
    false, found = np.sort(froc.false_positives.score), np.sort(froc.nodules.score)
    if logits is None:
        scores = np.unique(np.concatenate([false, found]))
        scores = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
        logits = np.r_[scores[0] - 1, (scores[1:] + scores[:-1]) / 2, scores[-1] + 1]
    false_above, found_above = (len(each) - np.searchsorted(each, logits, "right") for each in (false, found))
    return logits, false_above / froc.scans, found_above / max(len(found), 1)
