"""The evaluate stage: each fold's saved detector reads that fold's test patients. Nothing is chosen here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lungfusion.datasets.splits import REFIT, packaged_fold, read_folds
from lungfusion.datasets.store import Store, open_store
from lungfusion.detection.detector import Detector
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.errors import InputError
from lungfusion.evaluation.prefilter import nodules_lost
from lungfusion.evaluation.report import write_report
from lungfusion.evaluation.scored import Scored, score_patients
from lungfusion.evaluation.scores import headline, headline_cpms
from lungfusion.files import atomic, read_json, write_json
from lungfusion.locations import OUTLINER
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, read_settings
from lungfusion.tables import write_table
from lungfusion.tracking.evaluations import log_evaluation
from lungfusion.tracking.lineage import seen_patients


def evaluate(model: str) -> None:
    store = open_store(STORE)
    folds = read_folds(SPLIT, store)
    tests = {fold: store.select(parts["test"]) for fold, parts in folds.items() if fold != REFIT}
    for fold, patients in tests.items():
        _require_unseen(model, fold, patients)
    detectors = {fold: Detector.load(OUTPUTS / model / "detector" / fold) for fold in folds}
    packaged = detectors[packaged_fold(folds)].manifest
    point = packaged.operating_point

    source = packaged.calibrated_on or "finder"
    by_fold = {fold: score_patients(detectors[fold], patients, source) for fold, patients in tests.items()}
    # All folds share the packaged scale, so that their marks pool. Each has called its findings by its own threshold.
    scored = Scored.pooled(store, by_fold.values()).calibrated(point)
    if scored.labelled["class"].nunique() < 2 or not scored.patients.has_scans():
        raise InputError(f"{SPLIT}: the test part needs whole scans, nodules and other candidates; enlarge it")
    with atomic(folder := OUTPUTS / model / "evaluation") as partial:
        metrics = write_report(model, scored, point.threshold, partial)
        metrics["folds"] = len(tests)
        seen = [seen_patients(patients, _lineage(model, fold, OUTLINER)) for fold, patients in tests.items()]
        metrics["patients_seen_by_outliner"] = sum(map(len, seen))
        metrics["prefilter"] = {"used": packaged.scoring.prefilter} | _prefilter_cost(detectors, by_fold, scored)
        if len(tests) > 1:  # settings tend to be tuned on the first fold
            metrics["without_first_fold"] = headline_cpms(Scored.pooled(store, list(by_fold.values())[1:]))
        if packaged.calibrated_on == "finder" and store.listed_scans():
            listed = [score_patients(detectors[fold], patients, "listed") for fold, patients in tests.items()]
            metrics["listed_candidates"] = _on_listed(Scored.pooled(store, listed), point, partial)
    write_json(OUTPUTS / model / "metrics.json", metrics)

    lineage = _lineage(model, packaged_fold(folds))
    log_evaluation(metrics, folder, lineage, read_settings("evaluate", model)["protocol"])
    print(
        f"{model}: CPM {metrics['cpm']:.3f}, AUC {metrics['auc']:.3f} on {metrics['scans']} unseen scans of "
        f"{' and '.join(lineage['datasets'])} (mean intensity: CPM {metrics['baseline']['cpm']:.3f})"
    )


def _lineage(model: str, fold: str, carried: str = "") -> dict[str, Any]:
    return read_json(OUTPUTS / model / "detector" / fold / carried / "models" / "lineage.json")


def _require_unseen(model: str, fold: str, test: Store) -> None:
    if seen_patients(test, _lineage(model, fold)):
        raise InputError(
            f"{model}: saw test patients in training, through initial_weights or a repeated scan; "
            "start from other weights, or leave those patients out"
        )


def _prefilter_cost(detectors: Mapping[str, Detector], by_fold: Mapping[str, Scored], pooled: Scored) -> dict[str, int]:
    froc = pooled.froc(crops=True)
    lost = [
        nodules_lost(detectors[fold], scored.patients, scored.candidates, froc)
        for fold, scored in by_fold.items()
        if detectors[fold].manifest.scoring.prefilter
    ]
    return {"lost_nodules": sum(lost), "nodules": len(froc.nodules)}


def _on_listed(scored: Scored, point: OperatingPoint, folder: Path) -> dict[str, Any]:
    """The data set's own candidates give the figure that a challenge asks for."""
    write_table(folder / "submission_listed.csv", scored.calibrated(point).submission())
    return headline(scored.froc())
