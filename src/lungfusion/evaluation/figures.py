"""A tally's figures, and the gains of one model over another, with intervals by patient, overall and by group."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lungfusion.evaluation.froc import RATES
from lungfusion.evaluation.intervals import CONFIDENCE, Sample, estimate
from lungfusion.evaluation.tally import Tally
from lungfusion.evaluation.truth import UNKNOWN
from lungfusion.scans.scan import Array

Figures = dict[str, Any]
ALL = "all"
MIN_PATIENTS = 10
MAX_WIDTH = 0.3  # of the sensitivity's interval, beyond which a sample is too small to tell


def figures(tally: Tally) -> Figures:
    """The sample's size, and each figure with its `_low` and `_high`. One that has no sample is None."""
    samples, cpm = _samples(tally), _cpm(tally)
    result = _sizes(tally) | {"found": int(tally.lesions.found.sum()), "false_findings": len(tally.false)}
    result |= _named("cpm", estimate(cpm, _lesion_counts(tally), (0, 1)) if len(tally.lesions) else None)
    for name, sample in samples.items():
        result |= _named(name, sample.mean())
    counted = {"outlined": "dice", "sized": "diameter_error_mm", "typed": "type_right"}
    result |= {count: int(samples[name].values.count()) for count, name in counted.items()}
    return result | {"too_small": _is_too_small(tally, samples["sensitivity"])}


def gains(tally: Tally, baseline: Tally, confidence: float = CONFIDENCE) -> Figures:
    """Each figure of `tally` less that of `baseline`, on the same scans. Each bound holds with `confidence`."""
    ours, theirs = tally.lesions.found, baseline.lesions.found
    result = _sizes(tally) | {"gained": int((ours & ~theirs).sum()), "lost": int((theirs & ~ours).sum())}
    first, second = _cpm(tally), _cpm(baseline)
    cpm = None
    if len(ours):
        cpm = estimate(lambda weights: first(weights) - second(weights), _lesion_counts(tally), (-1, 1), confidence)
    result |= _named("cpm_gain", cpm)
    samples, others = _samples(tally), _samples(baseline)
    for name in ("sensitivity", "fp_per_scan", "dice"):
        result |= _named(f"{name}_gain", samples[name].minus(others[name]).mean(confidence))
    return result | {"too_small": _is_too_small(tally, samples["sensitivity"])}


def group_rows(measure: Callable[..., Figures], *tallies: Tally) -> list[Figures]:
    """`figures` or `gains` of everything, and then of each group."""
    whole = measure(*tallies)
    rows = [{"by": ALL, "group": ALL} | whole]
    for by, group in tallies[0].groups(*(each.false for each in tallies)):
        parts = [each.part(by, group) for each in tallies]
        is_whole = all(_counts(part) == _counts(each) for part, each in zip(parts, tallies, strict=True))
        rows.append({"by": by, "group": group} | (whole if is_whole else measure(*parts)))
    return rows


def sensitivities(tally: Tally, rates: Sequence[float] | Array = RATES) -> pd.DataFrame:
    """The FROC curve at these false findings a scan, with its band. There must be a lesion."""
    weigh = _scan_weights(tally)
    curve = estimate(lambda weights: tally.froc.sensitivities(rates, weigh(weights)), _lesion_counts(tally), (0, 1))
    return pd.DataFrame({"fp_per_scan": rates} | dict(zip(("sensitivity", "low", "high"), curve, strict=True)))


def _samples(tally: Tally) -> dict[str, Sample]:
    scans, lesions = tally.scans, tally.lesions
    owners = lesions.volume.map(scans.patient)
    typed = lesions[(lesions.type != UNKNOWN) & lesions.found_diameter_mm.notna()]
    return {
        "sensitivity": Sample(lesions.found.astype(float), owners, (0, 1)),
        "fp_per_scan": Sample(tally.false.volume.value_counts().reindex(scans.index, fill_value=0), scans.patient),
        "dice": Sample(lesions.dice, owners, (0, 1)),
        "diameter_error_mm": Sample((lesions.found_diameter_mm - lesions.diameter_mm).abs()[lesions.sized], owners),
        "type_right": Sample((typed.type.astype(object) == typed.found_type).astype(float), owners, (0, 1)),
    }


def _is_too_small(tally: Tally, sensitivity: Sample) -> bool:
    _, low, high = np.zeros(3) if (estimated := sensitivity.mean()) is None else estimated
    return bool(high - low > MAX_WIDTH or tally.scans.patient.nunique() < MIN_PATIENTS)


def _cpm(tally: Tally) -> Callable[[Array], float]:
    weigh = _scan_weights(tally)
    return lambda weights: tally.froc.cpm(weigh(weights))


def _scan_weights(tally: Tally) -> Callable[[Array], Array]:
    """From the patients' weights to those of the FROC's scans, of which the ones outside a part have none."""
    patients, is_inside = tally.froc.patients, np.isin(np.arange(tally.froc.scans), tally.scans.unit)
    return lambda weights: weights[patients] * is_inside


def _lesion_counts(tally: Tally) -> Array:
    assert tally.froc.patients is not None
    return np.bincount(tally.lesions.volume.map(tally.scans.patient), minlength=tally.froc.patients.max() + 1)


def _sizes(tally: Tally) -> Figures:
    return {"scans": len(tally.scans), "patients": tally.scans.patient.nunique(), "lesions": len(tally.lesions)}


def _counts(tally: Tally) -> tuple[int, int, int]:
    return len(tally.scans), len(tally.lesions), len(tally.false)


def _named(name: str, estimated: Array | None) -> Figures:
    values = [None] * 3 if estimated is None else estimated.tolist()
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
