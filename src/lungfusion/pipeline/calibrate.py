"""The calibrate stage: make each fold's weights a detector, and fit its settings on patients outside its test part."""

from dataclasses import dataclass, field
from pathlib import Path

from lungfusion.datasets.splits import REFIT, Fold, read_folds
from lungfusion.datasets.store import Store, open_store
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import CandidateSource
from lungfusion.detection.scoring import Scoring
from lungfusion.evaluation.calibration import fit_operating_point
from lungfusion.evaluation.prefilter import nodule_centres, nodules_lost
from lungfusion.evaluation.scored import Scored, listed_scans, score_patients
from lungfusion.files import atomic, clear_leftovers
from lungfusion.packaging.saving import compile_detector, save_detector
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, read_settings


def calibrate(model: str) -> None:
    settings, store = read_settings("calibrate", model), open_store(STORE)
    folds, scoring = read_folds(SPLIT, store), Scoring(**settings["scoring"])
    source: CandidateSource = settings["candidates"] if listed_scans(store) else "finder"
    clear_leftovers(OUTPUTS / model)
    with atomic(OUTPUTS / model / "detector") as folder:
        detectors = {fold: compile_detector(_training(model, fold), scoring, folder / fold) for fold in folds}
        calibration = _Calibration(store, folds, detectors, source)
        for fold, detector in detectors.items():
            prefilter = detector.manifest.scoring.prefilter and calibration.prefilter_is_safe(fold)
            point = fit_operating_point(calibration.scores_for(fold, prefilter), settings["fp_per_scan"])
            detector = detector if prefilter else detector.without_prefilter()
            save_detector(detector.with_settings(operating_point=point, calibrated_on=source), folder / fold)
            print(f"{model} fold {fold}: threshold {point.threshold:.3f}, prefilter {'on' if prefilter else 'off'}")


def _training(model: str, fold: str) -> Path:
    return OUTPUTS / model / "training" / fold


@dataclass
class _Calibration:
    store: Store
    folds: dict[str, Fold]
    detectors: dict[str, Detector]
    source: CandidateSource
    _scored: dict[tuple[str, str, bool], Scored] = field(default_factory=dict)

    def scores_for(self, fold: str, prefilter: bool) -> Scored:
        return Scored.pooled(self.store, [self._score(*part, prefilter) for part in self._parts_for(fold)])

    def prefilter_is_safe(self, fold: str) -> bool:
        """It must cost no nodule among the calibration's patients, nor any that this fold was trained on."""
        if not (scored := self.scores_for(fold, True)).patients.has_scans():
            return False
        trials = [(other, self._score(other, part, True).candidates) for other, part in self._parts_for(fold)]
        trials.append((fold, nodule_centres(self.store.select(self.folds[fold]["train"]))))
        froc = scored.froc()
        return not any(nodules_lost(self.detectors[other], self.store, points, froc) for other, points in trials)

    def _parts_for(self, fold: str) -> list[tuple[str, str]]:
        """Its validation patients. Without any, the other folds' test patients, each scored by that other fold."""
        others = [(other, "test") for other in self.folds if other not in (fold, REFIT)]
        return others if others and not self.folds[fold]["validation"] else [(fold, "validation")]

    def _score(self, fold: str, part: str, prefilter: bool) -> Scored:
        if (key := (fold, part, prefilter)) not in self._scored:
            detector = self.detectors[fold] if prefilter else self.detectors[fold].without_prefilter()
            self._scored[key] = score_patients(detector, self.store.select(self.folds[fold][part]), self.source)
        return self._scored[key]
