"""The evaluate stage: each fold's saved detector reads that fold's test patients. Nothing is chosen here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lungfusion.datasets.splits import REFIT, packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.detection.detector import Detector
from lungfusion.detection.lineages import read_lineages
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.errors import InputError
from lungfusion.evaluation.prefilter import nodules_lost
from lungfusion.evaluation.report import write_report
from lungfusion.evaluation.scored import Scored, score_patients
from lungfusion.evaluation.scores import headline, headline_cpms
from lungfusion.files import atomic, read_json, write_json
from lungfusion.pipeline.comparison import compare, in_words
from lungfusion.pipeline.layout import OUTCOMES, OUTPUTS, PARENTS, SPLIT, STORE, read_settings
from lungfusion.pipeline.overlap import require_unseen
from lungfusion.tables import write_table
from lungfusion.tracking.evaluations import log_evaluation
from lungfusion.tracking.lineage import name_datasets
from lungfusion.tracking.patients import seen_patients


def evaluate(model: str) -> None:
    store = open_store(STORE)
    folds = read_folds(SPLIT, store)
    tests = {fold: store.select(parts["test"]) for fold, parts in folds.items() if fold != REFIT}
    saved = OUTPUTS / model / "detector"
    for fold, patients in tests.items():
        require_unseen(model, patients, read_json(saved / fold / "models" / "lineage.json"))
    detectors = {fold: Detector.load(saved / fold) for fold in folds}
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
        seen = [seen_patients(patients, read_lineages(saved / fold)["outliner"]) for fold, patients in tests.items()]
        metrics["patients_seen_by_outliner"] = sum(map(len, seen))
        metrics["prefilter"] = {"used": packaged.scoring.prefilter} | _prefilter_cost(detectors, by_fold, scored)
        if len(tests) > 1:  # settings tend to be tuned on the first fold
            metrics["without_first_fold"] = headline_cpms(Scored.pooled(store, list(by_fold.values())[1:]))
        if packaged.calibrated_on == "finder" and store.listed_scans():
            listed = [score_patients(detectors[fold], patients, "listed") for fold, patients in tests.items()]
            metrics["listed_candidates"] = _on_listed(Scored.pooled(store, listed), point, partial)
        if (saved / OUTCOMES).is_file():
            metrics["fine_tuning"] = _beside_parent(saved, packaged_fold(folds), by_fold, scored)
    write_json(OUTPUTS / model / "metrics.json", metrics)

    # The training's, since a parent that was kept has a run and figures of its own.
    lineage = read_json(OUTPUTS / model / "training" / packaged_fold(folds) / "lineage.json")
    log_evaluation(metrics, folder, lineage, read_settings("evaluate", model)["protocol"])
    data = name_datasets(sorted(set(scored.patients.volumes.dataset)))
    print(
        f"{model}: CPM {metrics['cpm']:.3f}, AUC {metrics['auc']:.3f} on {metrics['scans']} unseen scans of "
        f"{data} (mean intensity: CPM {metrics['baseline']['cpm']:.3f})"
    )
    if tuning := metrics.get("fine_tuning"):
        ours, theirs = (tuning["test"][key] for key in ("cpm", "parent_cpm"))
        print(
            f"{model}: CPM {ours:.3f} on the test patients' nodules, and {theirs:.3f} for its parent {tuning['parent']}"
        )


def _beside_parent(saved: Path, fold: str, by_fold: Mapping[str, Scored], pooled: Scored) -> dict[str, Any]:
    """How the packaged fold's fine-tuning fared on validation patients, and its parent's test figures."""
    outcomes, manifest = read_json(saved / OUTCOMES), read_manifest(saved / PARENTS / fold)
    source, parts = read_manifest(saved / fold).calibrated_on or "finder", []
    for name, scored in by_fold.items():
        if outcomes[name]["kept"]:  # else the parent has just been scored
            scored = score_patients(Detector.load(saved / PARENTS / name), scored.patients, source)
        parts.append(scored)
    lineage = read_json(saved / PARENTS / fold / "models" / "lineage.json")
    return outcomes[fold] | {
        "summary": in_words(outcomes[fold]),
        "parent": manifest.version,
        "test": compare(pooled, Scored.pooled(pooled.patients, parts).calibrated(manifest.operating_point)),
        "test_patients_that_set_the_parents_threshold": len(seen_patients(pooled.patients, lineage, ["calibration"])),
    }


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
