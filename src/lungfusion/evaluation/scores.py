"""Figures from a detector's scores."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from lungfusion.candidates.thinning import strongest_apart
from lungfusion.detection.merging import SAME_PLACE_MM
from lungfusion.evaluation.froc import Froc
from lungfusion.evaluation.scored import Scored
from lungfusion.scans.scan import Array
from lungfusion.tables import XYZ

BASELINE_RADIUS_MM = 2.0


def headline(froc: Froc) -> dict[str, Any]:
    """CPM with its interval and sample."""
    summary = froc.summary()
    return {key: summary[key] for key in ("cpm", "cpm_low", "cpm_high", "scans", "nodules")}


def headline_cpms(scored: Scored) -> dict[str, Any]:
    """The headline on whole scans, and under "with_crops" where there are any."""
    figures = headline(scored.froc())
    if (scored.patients.volumes.kind == "crop").any():
        figures["with_crops"] = headline(scored.froc(crops=True))
    return figures


def rank_metrics(scored: Scored) -> dict[str, Any]:
    labels, logits = scored.labelled["class"], scored.labelled.logit
    if labels.nunique() < 2:
        return {"auc": None, "average_precision": None}
    return {"auc": roc_auc_score(labels, logits), "average_precision": float(average_precision_score(labels, logits))}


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


def level_table(scored: Scored) -> pd.DataFrame:
    """Every module's measures at a probability of one half, as in the paper."""
    labels, decisions = scored.labelled["class"], scored.decisions
    scans = int((scored.patients.volumes.kind == "scan").sum())
    rows = []
    for module, columns in level_columns(decisions).items():
        logits = decisions.loc[labels.index, columns].to_numpy()
        level, feature, perspective = [*module.split("/"), "all", "all"][:3]
        measures = classification(labels.to_numpy().repeat(len(columns)), logits.ravel(), 0, scans * len(columns))
        rows.append({"level": level, "feature": feature, "perspective": perspective} | measures)
    return pd.DataFrame(rows)


def intensity_baseline(scored: Scored) -> Scored:
    """The same candidates, scored by their mean HU: all that a threshold could use."""
    candidates, marks = scored.candidates.copy(), []
    for volume, rows in candidates.groupby("volume"):
        scan, points = scored.patients.scan(volume), rows[XYZ].to_numpy()
        means = np.array([scan.around(point, BASELINE_RADIUS_MM).hu.mean() for point in points])
        candidates.loc[rows.index, "logit"] = means
        apart = strongest_apart(points, means, np.full(len(rows), SAME_PLACE_MM))
        marks += list(rows.index if scored.surveys[volume].is_supplied else rows.index[apart])
    return replace(scored, candidates=candidates, marks=candidates.loc[marks])
