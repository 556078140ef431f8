"""Decide whether a challenger may replace the champion."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field

from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector
from lungfusion.detection.lineages import read_lineages
from lungfusion.detection.loading import open_package
from lungfusion.evaluation.scored import score_patients
from lungfusion.evaluation.tally import SCAN_GROUPS, Tally, tally
from lungfusion.evaluation.truth import MASS, labelled_lesions
from lungfusion.settings import Settings
from lungfusion.tracking.lineage import UNKNOWN_PATIENTS
from lungfusion.tracking.patients import seen_patients


class Policy(Settings):
    """configs/promotion/default.yaml explains each."""

    allow_phantoms: bool = False
    allow_uncommitted: bool = False
    allow_unknown_patients: bool = False
    min_scans: int = Field(ge=1)
    min_nodules: int = Field(ge=1)
    min_cpm: float
    min_sensitivity: float
    max_fp_per_scan: float
    max_cpm_drop: float = Field(ge=0)
    max_plausible_cpm_drop: float = Field(ge=0)
    confidence: float = Field(gt=0.5, lt=1)
    max_masses_lost: int = Field(0, ge=0)
    max_group_sensitivity_drop: float = Field(0.1, ge=0)
    min_group_lesions_lost: int = Field(2, ge=1)
    max_group_fp_rise: float = Field(2.0, ge=0)
    min_group_scans: int = Field(3, ge=1)


@dataclass(frozen=True)
class Contender:
    detector: Detector
    lineages: dict[str, dict[str, Any]]
    """Of its "classifier" and its "outliner"."""

    @classmethod
    def load(cls, uri: str) -> Contender:
        with open_package(uri) as package:
            return cls(Detector.load(package, name=uri), read_lineages(package))

    def measure(self, test: Store) -> Tally:
        """On the finder's candidates, whatever the store was prepared with."""
        return tally(score_patients(self.detector, test).calibrated(self.detector.manifest.operating_point))


@dataclass(frozen=True)
class Verdict:
    refusals: list[str]
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    """For "challenger" and "champion", if it came to scoring them."""
    seen: frozenset[str] = frozenset()
    """The test patients whom a model has seen. They are for the console, and go into no record."""


def judge(
    challenger: Contender, champion: Contender | None, test: Store, policy: Policy, *, committed: bool
) -> Verdict:
    contenders = {"challenger": challenger} | ({"champion": champion} if champion else {})
    overlaps = _overlaps(contenders, test)
    if refusals := [*overlaps, *_ineligible(challenger, test, policy, committed)]:
        return Verdict(refusals, seen=frozenset().union(*overlaps.values()))
    tallies = {role: contender.measure(test) for role, contender in contenders.items()}
    figures = {role: _figures(each) for role, each in tallies.items()}
    refusals = _below_floors(figures["challenger"], policy)
    if champion:
        ours, theirs = tallies["challenger"], tallies["champion"]
        gain = ours.froc.cpm() - theirs.froc.cpm()
        gains = [ours.froc.cpm(draw) - theirs.froc.cpm(draw) for draw in theirs.froc.resamples()]
        bound = float(np.quantile(gains, 1 - policy.confidence))
        figures["challenger"] |= {"cpm_gain": gain, "cpm_gain_lower_bound": bound}
        refusals += _worse_overall(gain, bound, policy) + _worse_in_a_group(ours, theirs, policy)
    return Verdict(refusals, figures)


def _figures(counted: Tally) -> dict[str, float]:
    scans, found = len(counted.scans), counted.lesions.found
    rates = {"cpm": counted.froc.cpm(), "sensitivity": float(found.mean()), "fp_per_scan": len(counted.false) / scans}
    return {"scans": scans, "lesions": len(found)} | rates


def _overlaps(contenders: dict[str, Contender], test: Store) -> dict[str, set[str]]:
    """Each refusal, and the patients that it is about."""
    overlaps = {}
    for role, contender in contenders.items():
        for subject, part, use in (
            (f"the {role} was trained", "classifier", "training"),
            (f"the {role}'s threshold was set", "classifier", "calibration"),
            (f"the {role}'s outliner was trained", "outliner", "training"),
        ):
            if seen := seen_patients(test, contender.lineages[part], [use]):
                overlaps[f"{subject} on patients of the test set ({len(seen)})"] = seen
    return overlaps


def _ineligible(challenger: Contender, test: Store, policy: Policy, committed: bool) -> list[str]:
    scans, nodules = int((test.volumes.kind == "scan").sum()), len(labelled_lesions(test))
    listed = challenger.detector.manifest.calibrated_on == "listed"
    unknown = any(each.get(UNKNOWN_PATIENTS) for each in challenger.lineages.values())
    phantoms = any("phantoms" in each["datasets"] for each in challenger.lineages.values())
    faults = {
        "the challenger's threshold was fitted on listed candidates, not on the finder's": listed,
        "the challenger descends from weights whose patients are unknown": unknown
        and not policy.allow_unknown_patients,
        "the challenger was trained on phantoms": phantoms and not policy.allow_phantoms,
        "the test set holds phantoms": (test.volumes.dataset == "phantoms").any() and not policy.allow_phantoms,
        "the challenger was trained from uncommitted source or configs; commit them, with its outputs up to date, and "
        "promote again": not committed and not policy.allow_uncommitted,
        f"the test set has {scans} scans, fewer than {policy.min_scans}": scans < policy.min_scans,
        f"the test set has {nodules} nodules, fewer than {policy.min_nodules}": nodules < policy.min_nodules,
    }
    return _those_that_apply(faults)


def _below_floors(figures: dict[str, float], policy: Policy) -> list[str]:
    cpm, sensitivity, false = (figures[key] for key in ("cpm", "sensitivity", "fp_per_scan"))
    faults = {
        f"CPM {cpm:.3f} is below {policy.min_cpm}": cpm < policy.min_cpm,
        f"sensitivity {sensitivity:.3f} is below {policy.min_sensitivity}": sensitivity < policy.min_sensitivity,
        f"{false:.2f} false positives a scan are over {policy.max_fp_per_scan}": false > policy.max_fp_per_scan,
    }
    return _those_that_apply(faults)


def _worse_overall(gain: float, bound: float, policy: Policy) -> list[str]:
    plausible = policy.max_plausible_cpm_drop
    faults = {
        f"CPM is {-gain:.3f} below the champion's": -gain > policy.max_cpm_drop,
        f"the paired bootstrap cannot rule out a CPM drop of {-bound:.3f}, over {plausible}": -bound > plausible,
    }
    return _those_that_apply(faults)


def _worse_in_a_group(challenger: Tally, champion: Tally, policy: Policy) -> list[str]:
    """By their findings, each at its own threshold."""
    refusals = []
    for by, group in challenger.groups():
        ours, theirs = challenger.part(by, group), champion.part(by, group)
        found, before, lesions = int(ours.lesions.found.sum()), int(theirs.lesions.found.sum()), len(ours.lesions)
        if (by, group) == ("size", MASS):
            # Finding another mass does not make up for losing one.
            if (lost := int((theirs.lesions.found & ~ours.lesions.found).sum())) > policy.max_masses_lost:
                refusals.append(f"it misses {lost} of the {before} masses that the champion finds")
        elif (lost := before - found) >= policy.min_group_lesions_lost and (
            lost / lesions > policy.max_group_sensitivity_drop
        ):
            refusals.append(f"where {by} is {group} it finds {found} of {lesions} lesions, and the champion {before}")
        if by in SCAN_GROUPS and (scans := len(ours.scans)) >= policy.min_group_scans:
            rate, earlier = len(ours.false) / scans, len(theirs.false) / scans
            if rate - earlier > policy.max_group_fp_rise:
                refusals.append(
                    f"where {by} is {group} it makes {rate:.1f} false findings a scan, and the champion {earlier:.1f}"
                )
    return refusals


def _those_that_apply(faults: dict[str, bool]) -> list[str]:
    return [reason for reason, applies in faults.items() if applies]
