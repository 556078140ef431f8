"""Every figure and plot for one model, from its decisions on test patients."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from lungfusion.datasets.store import Store
from lungfusion.evaluation import plots
from lungfusion.evaluation.froc import Froc
from lungfusion.evaluation.scored import Scored
from lungfusion.evaluation.scores import (
    classification,
    headline,
    intensity_baseline,
    level_columns,
    level_table,
    rank_metrics,
)
from lungfusion.evaluation.submission import write_froc_files
from lungfusion.scans.sampler import read_views
from lungfusion.scans.views import OrthogonalSlices
from lungfusion.tables import XYZ, write_table

THUMBNAIL = OrthogonalSlices(depths=(0,), field=40.0, size=80)
ROC_POINTS = 500


def write_report(name: str, scored: Scored, threshold: float, folder: Path) -> dict[str, Any]:
    """Returns the metrics. `scored` must be calibrated."""
    test, baseline, rows = scored.patients, intensity_baseline(scored), scored.labelled
    froc, with_crops, baseline_froc = (
        scored.froc("probability"),
        scored.froc("probability", crops=True),
        baseline.froc(),
    )
    curves = {name: froc, "Mean intensity": baseline_froc}
    metrics: dict[str, Any] = froc.summary() | rank_metrics(scored) | {"candidates": len(scored.candidates)}
    metrics["baseline"] = {"cpm": baseline_froc.cpm(), "auc": rank_metrics(baseline)["auc"]}
    if (test.volumes.kind == "crop").any():
        curves[f"{name}, with crops"] = with_crops
        at_threshold = scored.froc("finding", crops=True).above(0)["sensitivity"]
        metrics["with_crops"] = headline(with_crops) | {"sensitivity_at_threshold": at_threshold}
    metrics["at_threshold"] = scored.froc("finding").above(0) | {"threshold": threshold}
    metrics["classification"] = classification(rows["class"].to_numpy(), rows.logit.to_numpy(), 0, froc.scans)

    data = "phantoms" if (test.volumes.dataset == "phantoms").all() else "scans"
    froc.nodules["seriesuid"] = test.volumes.seriesuid[froc.nodules.volume].to_numpy()
    write_froc_files(curves, threshold, f"FROC on {froc.scans} unseen {data}", folder)
    write_table(folder / "submission.csv", scored.submission())
    _write_roc(rows["class"], scored.decisions, folder)
    _write_misses(test, with_crops, threshold, folder / "misses.png")
    if len(scored.decisions.columns) > 1:
        levels = level_table(scored)
        write_table(folder / "levels.csv", levels)
        plots.plot_levels(levels, folder / "levels.png")
    return metrics


def _write_roc(labels: pd.Series, decisions: pd.DataFrame, folder: Path) -> None:
    modules = {
        name: decisions.loc[labels.index, columns].to_numpy() for name, columns in level_columns(decisions).items()
    }
    panels: dict[str, dict[str, Any]] = {}
    for name, logits in modules.items():
        level, feature, *perspective = [*name.split("/"), "all"] if name == "final" else name.split("/")
        if level != "final":
            panels.setdefault(feature, {})[" ".join([level, *perspective])] = logits
    volumes = {feature: curves["volume"] for feature, curves in panels.items()}
    plots.plot_roc(
        panels | {"Final decision": volumes | {"final": modules["final"]}}, labels.to_numpy(), folder / "roc.png"
    )
    false, true, _ = roc_curve(labels, modules["final"].ravel())
    rows = np.unique(np.linspace(0, len(false) - 1, ROC_POINTS).astype(int))
    write_table(folder / "roc.csv", pd.DataFrame({"false_positive_rate": false[rows], "sensitivity": true[rows]}))


def _write_misses(test: Store, froc: Froc, threshold: float, path: Path) -> None:
    def pictures(rows: pd.DataFrame, captions: list[str]) -> list[tuple[Any, str]]:
        places = zip(rows.volume[: plots.GALLERY_COLUMNS], rows[XYZ].to_numpy(float), captions, strict=False)
        return [(read_views(test.scan(volume), at[None], THUMBNAIL)[0, 0].numpy(), text) for volume, at, text in places]

    missed = froc.nodules[froc.nodules.score <= threshold].sort_values("score")
    false = froc.false_positives[froc.false_positives.score > threshold].sort_values("score", ascending=False)
    said = [f"p = {score:.3f}" if score > 0 else "no mark" for score in missed.score]
    groups = {
        f"Missed nodules: {len(missed)} of {len(froc.nodules)}, lowest score first (axial, 40 mm)": pictures(
            missed, [f"{size:.0f} mm, {text}" for size, text in zip(missed.diameter_mm, said, strict=True)]
        ),
        f"False positives: {len(false)}, highest score first": pictures(false, [f"p = {p:.3f}" for p in false.score]),
    }
    plots.plot_gallery(groups, path)
