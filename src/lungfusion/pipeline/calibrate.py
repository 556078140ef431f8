"""The calibrate stage: make each fold's weights a detector, and fit its settings on patients outside its test part.

Fine-tuned weights are scored beside their parent on those patients. Unless they hold up, the parent stays the detector.
"""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lungfusion.datasets.splits import REFIT, Fold, read_folds
from lungfusion.datasets.store import Store, open_store
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import CandidateSource, read_manifest
from lungfusion.detection.scoring import Scoring
from lungfusion.evaluation.calibration import fit_operating_point
from lungfusion.evaluation.prefilter import nodule_centres, nodules_lost
from lungfusion.evaluation.scored import Scored, score_patients
from lungfusion.files import atomic, clear_leftovers, read_json, write_json
from lungfusion.locations import OUTLINER
from lungfusion.packaging.saving import compile_detector, save_detector
from lungfusion.pipeline.comparison import KEPT, compare, in_words, verdict
from lungfusion.pipeline.layout import OUTCOMES, OUTPUTS, PARENTS, SPLIT, STORE, parent_folder, read_settings
from lungfusion.pipeline.parents import is_package


def calibrate(model: str) -> None:
    settings, store = read_settings("calibrate", model), open_store(STORE)
    folds = read_folds(SPLIT, store)
    source: CandidateSource = settings["candidates"] if store.listed_scans() else "finder"
    clear_leftovers(OUTPUTS / model)
    with atomic(OUTPUTS / model / "detector") as folder:
        detectors = {fold: _compile(model, fold, settings, folder / fold) for fold in folds}
        calibration = _Calibration(store, folds, detectors, source, settings["fp_per_scan"])
        if parent_folder(model).is_dir():
            _choose(model, calibration, settings, folder)
        else:
            for fold in folds:
                save_detector(calibration.fit(fold), folder / fold)
        for fold in folds:
            manifest = read_manifest(folder / fold)
            threshold, prefilter = manifest.operating_point.threshold, "on" if manifest.scoring.prefilter else "off"
            print(f"{model} fold {fold}: threshold {threshold:.3f}, prefilter {prefilter}")


def _compile(model: str, fold: str, settings: dict[str, Any], folder: Path, weights: Path | None = None) -> Detector:
    outliner, parent = OUTPUTS / OUTLINER / "detector" / fold, parent_folder(model)
    if not (OUTPUTS / OUTLINER / "training" / fold).is_dir() and (parent / OUTLINER).is_dir():
        outliner = parent / OUTLINER
    training = OUTPUTS / model / "training" / fold
    return compile_detector(training, Scoring(**settings["scoring"]), outliner, folder, weights)


def _choose(model: str, tuned: _Calibration, settings: dict[str, Any], folder: Path) -> None:
    """Save each fold's parent under `PARENTS`, and as the fold's detector either that or the fine-tuned one."""
    parent, saved, outcomes = parent_folder(model), folder / PARENTS, {}
    if packaged := is_package(parent):
        detectors = dict.fromkeys(tuned.folds, Detector.load(parent))
    else:  # bare weights have no threshold, so they get one as their child does
        weights = parent / "models" / "model.pt"
        detectors = {fold: _compile(model, fold, settings, saved / fold, weights) for fold in tuned.folds}
    parents = replace(tuned, detectors=detectors, scored={})
    for fold in tuned.folds:
        if packaged:
            shutil.copytree(parent, saved / fold)
        else:
            save_detector(parents.fit(fold), saved / fold)
        figures, epoch = None, read_json(folder / fold / "models" / "lineage.json")["epoch"]
        if tuned.has_scans(fold):
            save_detector(tuned.fit(fold), folder / fold)
            figures = compare(tuned.as_saved(fold, folder / fold), parents.as_saved(fold, saved / fold))
        found = verdict(figures, epoch, settings["min_patients"])
        outcomes[fold] = {"verdict": found, "kept": found in KEPT, "epoch": epoch, "validation": figures}
        if found not in KEPT:
            shutil.rmtree(folder / fold)
            shutil.copytree(saved / fold, folder / fold)
        print(f"{model} fold {fold}, fine-tuned: {in_words(outcomes[fold])}")
    write_json(folder / OUTCOMES, outcomes)


@dataclass
class _Calibration:
    store: Store
    folds: dict[str, Fold]
    detectors: dict[str, Detector]
    source: CandidateSource
    fp_per_scan: float | None
    scored: dict[tuple[str, str, bool], Scored] = field(default_factory=dict)

    def fit(self, fold: str) -> Detector:
        detector = self.detectors[fold]
        prefilter = detector.manifest.scoring.prefilter and self._prefilter_is_safe(fold)
        point = fit_operating_point(self._evidence(fold, prefilter), self.store, self.fp_per_scan)
        detector = detector if prefilter else detector.without_prefilter()
        return detector.with_settings(operating_point=point, calibrated_on=self.source)

    def has_scans(self, fold: str) -> bool:
        return any(self.store.select(self.folds[other][part]).has_scans() for other, part in self._parts_for(fold))

    def as_saved(self, fold: str, package: Path) -> Scored:
        """The calibration's patients, read with the prefilter and the threshold of this package."""
        manifest = read_manifest(package)
        point, evidence = manifest.operating_point, self._evidence(fold, manifest.scoring.prefilter)
        parts = [scored.marked_by(detector.with_settings(operating_point=point)) for detector, scored in evidence]
        return Scored.pooled(self.store, parts).calibrated(point)

    def _evidence(self, fold: str, prefilter: bool) -> list[tuple[Detector, Scored]]:
        return [self._score(other, part, prefilter) for other, part in self._parts_for(fold)]

    def _prefilter_is_safe(self, fold: str) -> bool:
        """It must cost no nodule among the calibration's patients, nor any that this fold was trained on."""
        if not self.has_scans(fold):
            return False
        evidence = self._evidence(fold, True)
        trials = [(detector, scored.candidates) for detector, scored in evidence]
        trials.append((self.detectors[fold], nodule_centres(self.store.select(self.folds[fold]["train"]))))
        froc = Scored.pooled(self.store, [scored for _, scored in evidence]).froc()
        return not any(nodules_lost(detector, self.store, points, froc) for detector, points in trials)

    def _parts_for(self, fold: str) -> list[tuple[str, str]]:
        """Its validation patients. Without any, the other folds' test patients, each scored by that other fold."""
        others = [(other, "test") for other in self.folds if other not in (fold, REFIT)]
        return others if others and not self.folds[fold]["validation"] else [(fold, "validation")]

    def _score(self, fold: str, part: str, prefilter: bool) -> tuple[Detector, Scored]:
        detector = self.detectors[fold] if prefilter else self.detectors[fold].without_prefilter()
        if (key := (fold, part, prefilter)) not in self.scored:
            self.scored[key] = score_patients(detector, self.store.select(self.folds[fold][part]), self.source)
        return detector, self.scored[key]
