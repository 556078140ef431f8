"""One self-contained page that draws each field, those that moved first."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.special import logit

from lungfusion.evaluation.page import fill_page
from lungfusion.monitoring.fields import FIELDS, Field
from lungfusion.monitoring.reference import Reference
from lungfusion.monitoring.shifts import FALSE_ALARMS, MIN_SHARE
from lungfusion.scans.scan import Array

REFERENCE_COLOUR, RECENT_COLOUR, DIM, LINE = "#4db8ff", "#ffb02e", "#9aa6b5", "#2c3542"
STYLE: Any = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], DIM),
    "axes.edgecolor": LINE,
    "text.parse_math": False,
}
BINS = 12
MAX_ROWS = 8  # of names or of single values
MAX_LETTERS = 20
MAX_DOTS = 2000
PROBABILITY_TICKS = np.array([0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999])


def render_page(result: Mapping[str, Any], recent: Mapping[str, Mapping[int, Any]], reference: Reference) -> str:
    """`recent` has each field's values by the place of their scans."""
    rows = []
    for name, row in sorted(result["fields"].items(), key=lambda item: (not item[1]["moved"], item[1]["p"] is None)):
        plot = None if row["p"] is None else _plot(FIELDS[name], recent[name], reference.values[name])
        rows.append(row | {"title": FIELDS[name].title, "plot": plot})
    return fill_page("monitoring/page.html.jinja", **result, rows=rows, false_alarms=FALSE_ALARMS, min_share=MIN_SHARE)


def _plot(field: Field, recent: Mapping[int, Any], reference: Sequence[Any]) -> str:
    """Both distributions on the left. On the right the recent scans in order, which shows when a change began."""
    with rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # the font may lack a letter of a name
        figure = Figure(figsize=(10.8, 2.4))
        shares, order = figure.subplots(1, 2, sharey=True, width_ratios=(1, 2.4))
        figure.subplots_adjust(left=0.15, right=0.99, top=0.97, bottom=0.2, wspace=0.04)
        heights, edges = _heights(field, [*reference, *recent.values()], shares)
        before, after, step = heights[: len(reference)], heights[len(reference) :], edges[1] - edges[0]
        for values, colour, offset in ((before, REFERENCE_COLOUR, 0.7), (after, RECENT_COLOUR, 0.3)):
            counts = np.histogram(values, edges)[0]
            shares.barh(edges[:-1] + offset * step, counts / len(values), 0.38 * step, color=colour)
        shares.set(xlabel="Share of scans", ylabel=field.unit.strip(), ylim=(edges[0] - step / 4, edges[-1] + step / 4))
        shares.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if field.kind != "name":
            low, high = np.quantile(before, (0.05, 0.95), method="nearest")
            order.axhspan(low - step / 8, high + step / 8, color=REFERENCE_COLOUR, alpha=0.15, linewidth=0)
        shown = slice(None, None, -(-len(after) // MAX_DOTS))
        order.plot(np.add(list(recent), 1)[shown], after[shown], "o", markersize=4, color=RECENT_COLOUR)
        order.set_xlabel("Recent scans, the latest last")
        order.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.savefig(content := io.BytesIO(), format="png", dpi=150, transparent=True)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def _heights(field: Field, values: list[Any], axes: Axes) -> tuple[Array, Array]:
    """Where each value lies on the upright axis, which this labels, and the edges of its bins."""
    counts = Counter(values)
    if field.kind == "name" or len(counts) <= MAX_ROWS:
        rows = sorted(value for value, _ in counts.most_common(MAX_ROWS))
        labels = [row[:MAX_LETTERS] if field.kind == "name" else f"{row:g}" for row in rows]
        labels += ["others"] if len(counts) > MAX_ROWS else []
        axes.set_yticks(range(len(labels)), labels)
        places = [rows.index(value) if value in rows else len(rows) for value in values]
        return np.array(places), np.arange(len(labels) + 1) - 0.5
    heights = np.array(values, float)
    if field.kind == "probability":  # most lie close to 0 or 1
        heights = logit(heights.clip(1e-6, 1 - 1e-6))
        axes.set_yticks(logit(PROBABILITY_TICKS), [f"{tick:g}" for tick in PROBABILITY_TICKS])
    elif (heights == heights.round()).all():  # or some bins would hold more whole numbers than others
        step = np.ceil((np.ptp(heights) + 1) / BINS)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        return heights, np.arange(heights.min() - 0.5, heights.max() + step, step)
    return heights, np.histogram_bin_edges(heights, BINS)
