"""The calibrate stage: make each fold's weights a detector, and fit its settings on patients outside its test part."""

from dataclasses import dataclass, field

from lungfusion.datasets.splits import REFIT, Fold, read_folds
from lungfusion.datasets.store import Store, open_store
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import CandidateSource
from lungfusion.detection.scoring import Scoring
from lungfusion.evaluation.calibration import fit_operating_point
from lungfusion.evaluation.prefilter import nodule_centres, nodules_lost
from lungfusion.evaluation.scored import Scored, score_patients
from lungfusion.files import atomic, clear_leftovers
from lungfusion.locations import OUTLINER
from lungfusion.packaging.saving import compile_detector, save_detector
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, read_settings


def calibrate(model: str) -> None:
    settings, store = read_settings("calibrate", model), open_store(STORE)
    folds, scoring = read_folds(SPLIT, store), Scoring(**settings["scoring"])
    source: CandidateSource = settings["candidates"] if store.listed_scans() else "finder"
    outliners = OUTPUTS / OUTLINER / "detector"
    clear_leftovers(OUTPUTS / model)
    with atomic(OUTPUTS / model / "detector") as folder:
        detectors = {
            fold: compile_detector(OUTPUTS / model / "training" / fold, scoring, outliners / fold, folder / fold)
            for fold in folds
        }
        calibration = _Calibration(store, folds, detectors, source)
        for fold, detector in detectors.items():
            prefilter = detector.manifest.scoring.prefilter and calibration.prefilter_is_safe(fold)
            point = fit_operating_point(calibration.evidence(fold, prefilter), store, settings["fp_per_scan"])
            detector = detector if prefilter else detector.without_prefilter()
            save_detector(detector.with_settings(operating_point=point, calibrated_on=source), folder / fold)
            print(f"{model} fold {fold}: threshold {point.threshold:.3f}, prefilter {'on' if prefilter else 'off'}")


@dataclass
class _Calibration:
    store: Store
    folds: dict[str, Fold]
    detectors: dict[str, Detector]
    source: CandidateSource
    _scored: dict[tuple[str, str, bool], Scored] = field(default_factory=dict)

    def evidence(self, fold: str, prefilter: bool) -> list[tuple[Detector, Scored]]:
        return [self._score(other, part, prefilter) for other, part in self._parts_for(fold)]

    def prefilter_is_safe(self, fold: str) -> bool:
        """It must cost no nodule among the calibration's patients, nor any that this fold was trained on."""
        evidence = self.evidence(fold, True)
        if not (pooled := Scored.pooled(self.store, [scored for _, scored in evidence])).patients.has_scans():
            return False
        trials = [(detector, scored.candidates) for detector, scored in evidence]
        trials.append((self.detectors[fold], nodule_centres(self.store.select(self.folds[fold]["train"]))))
        froc = pooled.froc()
        return not any(nodules_lost(detector, self.store, points, froc) for detector, points in trials)

    def _parts_for(self, fold: str) -> list[tuple[str, str]]:
        """Its validation patients. Without any, the other folds' test patients, each scored by that other fold."""
        others = [(other, "test") for other in self.folds if other not in (fold, REFIT)]
        return others if others and not self.folds[fold]["validation"] else [(fold, "validation")]

    def _score(self, fold: str, part: str, prefilter: bool) -> tuple[Detector, Scored]:
        detector = self.detectors[fold] if prefilter else self.detectors[fold].without_prefilter()
        if (key := (fold, part, prefilter)) not in self._scored:
            self._scored[key] = score_patients(detector, self.store.select(self.folds[fold][part]), self.source)
        return detector, self._scored[key]
