"""Figures from a model's scores for a store's candidates."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from lungfusion.candidates.merging import merge_marks
from lungfusion.datasets.store import Store
from lungfusion.evaluation.froc import RATES, Froc, match
from lungfusion.scans.scan import Array
from lungfusion.tables import XYZ

BASELINE_RADIUS_MM = 2.0


def marks_of(store: Store, logits: pd.Series, scores: pd.Series | None = None) -> pd.DataFrame:
    """The marks on whole scans, as `predict` would give them: the finder's are merged, supplied ones are not.

    The network's `logits` decide the merging. They are also each mark's score, unless `scores` are given.
    """
    marks = store.of_kind(store.candidates.join(logits.rename("score").astype(float), how="inner"), "scan")
    kept = [
        rows.index[merge_marks(rows[XYZ].to_numpy(), rows.score.to_numpy(), rows.diameter_mm.to_numpy())]
        if rows.diameter_mm.any()
        else rows.index
        for _, rows in marks.groupby("volume")
    ]
    marks = marks.loc[np.concatenate(kept)] if kept else marks
    return marks if scores is None else marks.assign(score=scores[marks.index].astype(float))


def froc_of(store: Store, logits: pd.Series, scores: pd.Series | None = None, *, crops: bool = False) -> Froc:
    scans, scores = store.volumes.index[store.volumes.kind == "scan"], logits if scores is None else scores
    froc = match(marks_of(store, logits, scores), store.nodules, store.excluded, list(scans), "volume")
    if not crops:
        return froc
    cubes = store.of_kind(store.candidates, "crop")
    return froc.with_crops(cubes.assign(score=scores[cubes.index]), store.volumes.patient_id[cubes.volume].to_numpy())


def headline(froc: Froc) -> dict[str, Any]:
    """CPM with its interval and sample."""
    summary = froc.summary()
    return {key: summary[key] for key in ("cpm", "cpm_low", "cpm_high", "scans", "nodules")}


def headline_cpms(store: Store, logits: pd.Series) -> dict[str, Any]:
    """The headline on whole scans, and under "with_crops" where there are any."""
    figures = headline(froc_of(store, logits))
    if (store.volumes.kind == "crop").any():
        figures["with_crops"] = headline(froc_of(store, logits, crops=True))
    return figures


def glance_effect(store: Store, without: pd.Series, glanced: pd.Series) -> dict[str, Any]:
    """The share of candidates that a glance dismissed, wholly or partly, and the nodules lost at any of the rates."""
    curves = [froc_of(store, logits, crops=True) for logits in (without, glanced)]
    before, after = (np.array([froc.nodules.score > froc.threshold_at(rate) for rate in RATES]) for froc in curves)
    in_scans = store.of_kind(store.candidates.loc[without.index], "scan").index
    return {
        "dismissed": float((glanced != without)[in_scans].mean()),
        "lost_nodules": int((before & ~after).any(axis=0).sum()),
        "nodules": before.shape[1],
    }


def labelled(store: Store) -> pd.Series:
    """The class of each scored candidate, without those that are neither right nor wrong."""
    return store.candidates["class"][store.candidates.scored & store.candidates.trained]


def rank_metrics(store: Store, scores: pd.Series) -> dict[str, Any]:
    labels = labelled(store)
    if labels.nunique() < 2:
        return {"auc": None, "average_precision": None}
    ranked = scores[labels.index]
    return {"auc": roc_auc_score(labels, ranked), "average_precision": float(average_precision_score(labels, ranked))}


def classification(labels: Array, scores: Array, threshold: float, scans: int) -> dict[str, Any]:
    """The measures of MFMPF section 4."""
    positive, called = labels == 1, scores > threshold
    hit, false = int((positive & called).sum()), int((~positive & called).sum())
    return {
        "accuracy": float((positive == called).mean()),
        "auc": roc_auc_score(labels, scores) if 0 < positive.sum() < len(labels) else None,
        "f1": 2 * hit / max(int(positive.sum() + called.sum()), 1),
        "sensitivity": hit / max(int(positive.sum()), 1),
        "specificity": 1 - false / max(int((~positive).sum()), 1),
        "fp_per_scan": false / max(scans, 1),
    }


def level_columns(decisions: pd.DataFrame) -> dict[str, list[str]]:
    """The columns that each module produced. A slice module's are its decisions on all its slices."""
    modules: dict[str, list[str]] = {}
    for name in decisions.columns:
        modules.setdefault(name.rpartition("/")[0] if name.startswith("slice/") else name, []).append(name)
    return modules


def level_table(store: Store, decisions: pd.DataFrame) -> pd.DataFrame:
    """Every module's measures at a probability of one half, as in the paper."""
    labels, scans = labelled(store), int((store.volumes.kind == "scan").sum())
    rows = []
    for module, columns in level_columns(decisions).items():
        logits = decisions.loc[labels.index, columns].to_numpy()
        level, feature, perspective = [*module.split("/"), "all", "all"][:3]
        measures = classification(labels.to_numpy().repeat(len(columns)), logits.ravel(), 0, scans * len(columns))
        rows.append({"level": level, "feature": feature, "perspective": perspective} | measures)
    return pd.DataFrame(rows)


def intensity_baseline(store: Store) -> pd.Series:
    """Mean HU at each scored candidate: all that a threshold could use."""
    scored = store.candidates[store.candidates.scored]
    means = [
        store.scan(volume).around(point, BASELINE_RADIUS_MM).hu.mean()
        for volume, point in zip(scored.volume, scored[XYZ].to_numpy(), strict=True)
    ]
    return pd.Series(means, scored.index, float)
