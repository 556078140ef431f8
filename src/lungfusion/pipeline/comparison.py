"""Compare a fine-tuned detector with its parent on the same patients, and decide which of them is kept."""

from typing import Any

import numpy as np

from lungfusion.evaluation.intervals import estimate
from lungfusion.evaluation.scored import Scored
from lungfusion.scans.scan import Array

VERDICTS = {
    "better": "It is better than its parent on validation patients",
    "no_worse": "It is not shown to be better than its parent: on validation patients it is no worse, within chance",
    "worse": "It was worse than its parent on validation patients",
    "too_few": "Too few validation patients have a nodule to tell whether it was harmed",
}
KEPT = ("better", "no_worse")


def compare(tuned: Scored, parent: Scored) -> dict[str, Any]:
    """Both models' figures, and the gain in CPM with its 95% interval by patient. Both must be calibrated."""
    ours, theirs = tuned.froc(crops=True), parent.froc(crops=True)  # a crop counts as a nodule
    assert ours.patients is not None
    owners = np.r_[ours.patients, ours.patients.max() + 1 + np.arange(ours.crop_units)]
    counts = np.bincount(owners[ours.nodules.unit.to_numpy(int)], minlength=owners.max() + 1)
    figures: dict[str, Any] = {"scans": ours.scans, "nodules": len(ours.nodules)}
    figures["patients_with_nodules"] = tuned.patients.volumes.patient_id[ours.nodules.volume].nunique()

    def gain(weights: Array) -> float:
        return ours.cpm(weights[owners]) - theirs.cpm(weights[owners])

    bounds = estimate(gain, counts, (-1, 1)).tolist() if counts.any() else [0.0, -1.0, 1.0]
    figures |= dict(zip(("cpm_gain", "cpm_gain_low", "cpm_gain_high"), bounds, strict=True))
    for prefix, scored, froc in (("", tuned, ours), ("parent_", parent, theirs)):
        findings = scored.froc("finding", crops=True).above(0)
        figures |= {f"{prefix}{name}": value for name, value in ({"cpm": froc.cpm()} | findings).items()}
    return figures


def verdict(figures: dict[str, Any] | None, epoch: int, min_patients: int) -> str:
    """One of `VERDICTS`. An `epoch` of 0 says that the training itself found none as good as the parent."""
    if figures is None or figures["patients_with_nodules"] < min_patients:
        return "too_few"
    if epoch == 0 or figures["cpm_gain"] < 0:
        return "worse"
    return "better" if figures["cpm_gain_low"] > 0 else "no_worse"


def in_words(outcome: dict[str, Any]) -> str:
    """What the calibrate stage decided for one fold."""
    sample = ""
    if figures := outcome["validation"]:
        sample = (
            f" (CPM {figures['cpm']:.3f} against {figures['parent_cpm']:.3f}; nodules: {figures['nodules']}, "
            f"patients with one: {figures['patients_with_nodules']})"
        )
    if outcome["verdict"] == "worse" and outcome["epoch"] == 0:
        sample = ", after every epoch"
    kept = "" if outcome["kept"] else ", so the parent is kept unchanged"
    return f"{VERDICTS[outcome['verdict']]}{sample}{kept}."
