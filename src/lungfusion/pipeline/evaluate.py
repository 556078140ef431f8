"""The evaluate stage: pool each fold's scores for its test patients, calibrate, and report."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from lungfusion.datasets.splits import REFIT, packaged_fold, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.errors import InputError
from lungfusion.evaluation.calibration import fit_operating_point
from lungfusion.evaluation.part import GLANCED
from lungfusion.evaluation.report import write_report
from lungfusion.evaluation.scores import glance_effect, headline_cpms, labelled
from lungfusion.files import atomic, read_json, write_json
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_inputs, read_settings
from lungfusion.tracking.evaluations import log_evaluation
from lungfusion.tracking.lineage import fingerprints
from lungfusion.training.bundles import build


def evaluate(model: str) -> None:
    settings, store = read_settings("evaluate"), open_store(STORE)
    folds = read_folds(SPLIT, store)
    lineage = read_json(OUTPUTS / model / "training" / packaged_fold(folds) / "lineage.json")
    tests = {name: set(fold["test"]) for name, fold in folds.items() if name != REFIT}
    tested = set().union(*tests.values())
    test = store.select(tested)
    if labelled(test).nunique() < 2 or not (test.volumes.kind == "scan").any():
        raise InputError(f"{SPLIT}: the test part needs whole scans, nodules and other candidates; enlarge it")
    for name, patients in tests.items():
        seen = read_json(OUTPUTS / model / "training" / name / "lineage.json")["seen"]
        if not fingerprints(store.select(patients)).isdisjoint(seen):
            raise InputError(
                f"{model}: saw test patients in training, through initial_weights or a repeated scan; "
                "start from other weights, or leave those patients out"
            )
    by_fold = {name: _decisions(model, name, "test") for name in tests}
    decisions = pd.concat(by_fold.values()).sort_index()
    glance = glance_effect(test, decisions.final, decisions[GLANCED])
    glance["used"] = glance["dismissed"] > 0 and glance["lost_nodules"] == 0
    final = GLANCED if glance["used"] else "final"
    decisions = decisions.assign(final=decisions[final]).drop(columns=GLANCED)

    rate = settings["fp_per_scan"]
    if len(tests) > 1:
        # The packaged threshold comes from all the out-of-fold scores; each fold is judged by one from the others.
        point = fit_operating_point(test, decisions.final, rate)
        judges = {
            name: fit_operating_point(store.select(tested - tests[name]), decisions.final, rate) for name in tests
        }
    else:
        (name,) = tests
        validation = store.select(folds[name]["validation"])
        point = fit_operating_point(validation, _decisions(model, name, "validation")[final], rate)
        judges = {name: point}
    margins = pd.concat(
        pd.Series(judge.probability(by_fold[name][final]) - judge.threshold, by_fold[name].index)
        for name, judge in judges.items()
    )

    folder = OUTPUTS / model / "evaluation"
    with atomic(folder) as partial:
        metrics = write_report(model, test, decisions, point, margins, partial)
        metrics |= {"folds": len(tests), "glance": glance}
        if len(tests) > 1:  # settings tend to be tuned on the first fold
            later = store.select(tested - next(iter(tests.values())))
            metrics["without_first_fold"] = headline_cpms(later, decisions.final)
        write_json(partial / "operating_point.json", asdict(point))
    write_json(OUTPUTS / model / "metrics.json", metrics)
    log_evaluation(metrics, folder, lineage, settings["protocol"])
    print(
        f"{model}: CPM {metrics['cpm']:.3f}, AUC {metrics['auc']:.3f} on {metrics['scans']} unseen scans of "
        f"{' and '.join(lineage['datasets'])} (mean intensity: CPM {metrics['baseline']['cpm']:.3f})"
    )


def _decisions(model: str, fold: str, part: str) -> pd.DataFrame:
    weights = OUTPUTS / model / "training" / fold / "model.pt"
    overrides = bundle_inputs(model, fold) | {"part": part, "weights": str(weights)}
    (session,) = build(Path("bundles", model), ["train", "evaluate"], overrides, "session")
    return session.decisions()
