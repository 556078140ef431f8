"""The page of an evaluation: figures, curves, and each miss and false finding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lungfusion.assessment.pictures import pictured
from lungfusion.assessment.result import Result, counted, verdict, with_interval
from lungfusion.datasets.store import Store
from lungfusion.evaluation.figures import sensitivities
from lungfusion.evaluation.froc import RATES
from lungfusion.evaluation.page import fill_page
from lungfusion.scans.scan import Array

WIDTH, HEIGHT = 900, 320  # of the plot, without its labels
CURVE_RATES = np.geomspace(RATES[0], RATES[-1], 97)


def render_page(results: Sequence[Result], notes: Sequence[str], store: Store | None = None) -> str:
    """Without the `store` it shows no miss and no false finding, and no path: nothing of any one patient."""
    return fill_page(
        "assessment/page.html.jinja",
        results=results,
        notes=notes,
        curves=[_curve(result) for result in results if len(result.tally.lesions)],
        cases=[_cases(result, results, store) for result in results] if store else [],
        ticks=[(f"{rate:g}", _x(rate)) for rate in RATES],
        width=WIDTH,
        height=HEIGHT,
        counted=counted,
        verdict=verdict,
        with_interval=with_interval,
    )


def _curve(result: Result) -> dict[str, Any]:
    curve, metrics = sensitivities(result.tally, CURVE_RATES), result.metrics

    def points(rates: Array, shares: Array) -> str:
        return " ".join(f"{x:.1f},{HEIGHT * (1 - share):.1f}" for x, share in zip(_x(rates), shares, strict=True))

    is_on_plot = RATES[0] <= metrics["fp_per_scan"] <= RATES[-1]
    return {
        "line": points(CURVE_RATES, curve.sensitivity),
        "band": points(np.r_[CURVE_RATES, CURVE_RATES[::-1]], np.r_[curve.low, curve.high[::-1]]),
        "threshold": (_x(metrics["fp_per_scan"]), HEIGHT * (1 - metrics["sensitivity"])) if is_on_plot else None,
    }


def _x(rates: Any) -> Any:
    return WIDTH * np.log(rates / RATES[0]) / np.log(RATES[-1] / RATES[0])


def _cases(result: Result, results: Sequence[Result], store: Store) -> dict[str, Any]:
    lesions = result.tally.lesions
    found_by = [[each.manifest.version for each in results if each.tally.lesions.found[row]] for row in lesions.index]
    missed = lesions.assign(found_by=found_by)[~lesions.found].sort_values("diameter_mm", ascending=False)
    return {"missed": pictured(missed, store), "false": pictured(result.tally.false, store)}
