"""The evaluate stage of lesion_seg."""

from lungfusion.datasets.splits import REFIT, packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.detection.saved_outliner import load_outliner
from lungfusion.evaluation.outlines import evaluate_outlines
from lungfusion.files import atomic, read_json, write_json
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, read_settings
from lungfusion.tracking.evaluations import log_evaluation
from lungfusion.tracking.patients import seen_patients


def evaluate(model: str) -> None:
    """Shipped weights, or ones that started from them, may have seen test patients. Those are left out."""
    store, settings, saved = open_store(STORE), read_settings("evaluate", model), OUTPUTS / model / "detector"
    folds, metrics = read_folds(SPLIT, store), {}
    with atomic(folder := OUTPUTS / model / "evaluation") as partial:
        for fold in (fold for fold in folds if fold != REFIT):
            lineage = read_json(saved / fold / "models" / "lineage.json")
            seen = seen_patients(store.select(folds[fold]["test"]), lineage)
            test, gallery = store.select(set(folds[fold]["test"]) - seen), partial / f"outlines_{fold}.png"
            outliner = load_outliner(saved / fold)
            metrics[fold] = figures = evaluate_outlines(outliner, test, gallery, masses=settings["implanted_masses"])
            masses, nodules = figures["implanted_masses"], figures["real_nodules"]
            if masses["count"] and nodules["count"]:
                print(
                    f"{model} fold {fold}: Dice {nodules['dice']:.3f} on {nodules['count']} unseen nodules; "
                    f"{masses['found_once_and_sized']:.0%} of {masses['count']} implanted masses found once and sized"
                )
    write_json(OUTPUTS / model / "metrics.json", metrics)
    lineage = read_json(saved / packaged_fold(folds) / "models" / "lineage.json")
    log_evaluation(metrics, folder, lineage, settings["protocol"])
