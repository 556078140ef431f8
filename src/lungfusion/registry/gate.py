"""Decide whether a challenger may replace the champion."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.evaluation.froc import Froc
from lungfusion.evaluation.scored import score_patients
from lungfusion.files import read_json
from lungfusion.settings import Settings
from lungfusion.tracking.lineage import UNKNOWN_PATIENTS, fingerprints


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


@dataclass(frozen=True)
class Contender:
    detector: Detector
    lineage: dict[str, Any]

    @classmethod
    def load(cls, uri: str) -> "Contender":
        with open_package(uri) as package:
            return cls(Detector.load(package, name=uri), read_json(package / "models" / "lineage.json"))

    def measure(self, test: Store) -> tuple[Froc, dict[str, float]]:
        """Its FROC and the figures of its findings, on the finder's candidates whatever the store was prepared with."""
        scored = score_patients(self.detector, test).calibrated(self.detector.manifest.operating_point)
        return scored.froc("probability"), scored.froc("finding").above(0)


@dataclass(frozen=True)
class Verdict:
    refusals: list[str]
    figures: dict[str, dict[str, float]]
    """For "challenger" and "champion", if it came to scoring them."""


def judge(challenger: Contender, champion: Contender | None, test: Store, policy: Policy) -> Verdict:
    contenders = {"challenger": challenger} | ({"champion": champion} if champion else {})
    if refusals := _ineligible(contenders, test, policy):
        return Verdict(refusals, {})
    measured = {role: contender.measure(test) for role, contender in contenders.items()}
    curves = {role: froc for role, (froc, _) in measured.items()}
    figures = {role: {"cpm": froc.cpm(), **of_findings} for role, (froc, of_findings) in measured.items()}
    ours = figures["challenger"]
    checks = {
        f"CPM {ours['cpm']:.3f} is below {policy.min_cpm}": ours["cpm"] >= policy.min_cpm,
        f"sensitivity {ours['sensitivity']:.3f} is below {policy.min_sensitivity}": ours["sensitivity"]
        >= policy.min_sensitivity,
        f"{ours['fp_per_scan']:.2f} false positives a scan are over {policy.max_fp_per_scan}": ours["fp_per_scan"]
        <= policy.max_fp_per_scan,
    }
    if champion:
        gains = [
            curves["challenger"].cpm(draw) - curves["champion"].cpm(draw) for draw in curves["champion"].resamples()
        ]
        ours["cpm_gain"] = gain = ours["cpm"] - figures["champion"]["cpm"]
        ours["cpm_gain_lower_bound"] = bound = float(np.quantile(gains, 1 - policy.confidence))
        checks[f"CPM is {-gain:.3f} below the champion's"] = gain >= -policy.max_cpm_drop
        checks[
            f"the paired bootstrap cannot rule out a CPM drop of {-bound:.3f}, over {policy.max_plausible_cpm_drop}"
        ] = bound >= -policy.max_plausible_cpm_drop
    return Verdict([reason for reason, holds in checks.items() if not holds], figures)


def _ineligible(contenders: dict[str, Contender], test: Store, policy: Policy) -> list[str]:
    tested, lineage = fingerprints(test), contenders["challenger"].lineage
    scans, nodules = int((test.volumes.kind == "scan").sum()), len(test.of_kind(test.nodules, "scan"))
    calibrated_on = contenders["challenger"].detector.manifest.calibrated_on
    faults = {
        **{
            f"the {role} was trained on patients of the test set": bool(tested & set(contender.lineage["seen"]))
            for role, contender in contenders.items()
        },
        "the challenger's threshold was fitted on listed candidates, not on the finder's": calibrated_on == "listed",
        "the challenger descends from weights whose patients are unknown": lineage.get(UNKNOWN_PATIENTS, False)
        and not policy.allow_unknown_patients,
        "the challenger was trained on phantoms": "phantoms" in lineage["datasets"] and not policy.allow_phantoms,
        "the test set holds phantoms": (test.volumes.dataset == "phantoms").any() and not policy.allow_phantoms,
        "the challenger was trained from uncommitted source or configs": lineage["dirty"]
        and not policy.allow_uncommitted,
        f"the test set has {scans} scans, fewer than {policy.min_scans}": scans < policy.min_scans,
        f"the test set has {nodules} nodules, fewer than {policy.min_nodules}": nodules < policy.min_nodules,
    }
    return [reason for reason, applies in faults.items() if applies]
