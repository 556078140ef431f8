"""Figures, groups, intervals and paired gains, on marks whose truth is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lungfusion.datasets.case import FINDING
from lungfusion.datasets.store import Store
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.evaluation.figures import figures, gains, group_rows
from lungfusion.evaluation.intervals import Sample
from lungfusion.evaluation.scored import Scored
from lungfusion.evaluation.tally import tally
from lungfusion.tables import XYZ


def scored(patients, nodules, marks, masses=(), **columns):
    """Nodules and masses are (scan, x, diameter), and marks (scan, x, logit). Those above 0 are findings."""

    def table(rows, last):
        return (
            pd.DataFrame(rows, columns=["volume", "coordX", last], dtype=float)
            .astype({"volume": int})
            .assign(coordY=0.0, coordZ=0.0)
        )

    volumes = pd.DataFrame({"patient_id": patients, "kind": "scan", **columns})
    volumes = volumes.assign(
        seriesuid=volumes.index.astype(str), affine=[np.diag([1, 1, 2, 1]).tolist()] * len(volumes)
    )
    none, outlined = table([], "diameter_mm"), table(masses, "diameter_mm").assign(type=0)
    store = Store(
        Path(), "", volumes, table(nodules, "diameter_mm"), outlined[["volume", *FINDING]], none, none, outlined
    )
    marks = table(marks, "logit").assign(is_finding=lambda rows: rows.logit > 0, outline=None)
    return Scored(store, {}, marks[XYZ], marks[[]], marks).calibrated(OperatingPoint())


def share(values, patients=None):
    return Sample(pd.Series(values, dtype=float), pd.Series(patients or range(len(values))), (0, 1))


@pytest.mark.parametrize(("found", "lesions"), [(3, 3), (0, 5), (11, 12), (60, 100)])
def test_with_one_lesion_a_patient_the_interval_is_the_exact_binomial_one(found, lesions):
    exact = stats.binomtest(found, lesions).proportion_ci()
    np.testing.assert_allclose(share(np.arange(lesions) < found).mean(), [found / lesions, *exact], atol=0.025)


def test_copies_of_a_patients_lesions_do_not_narrow_it():
    found = [1, 1, 1, 0, 1, 1]
    np.testing.assert_allclose(share(found * 20, [*range(6)] * 20).mean(), share(found).mean())


@pytest.mark.parametrize("patients", [8, 30])
def test_intervals_cover_the_truth_when_patients_differ(patients):
    rng, covered = np.random.default_rng(1), []
    for _ in range(60):
        owners = np.repeat(np.arange(patients), 1 + rng.poisson(1.5, patients))
        found = rng.random(len(owners)) < rng.beta(1.8, 0.2, patients)[owners]
        false = pd.Series(rng.poisson(rng.gamma(2, 0.5, patients)))
        (_, low, high), (_, fewest, most) = (
            share(found, list(owners)).mean(),
            Sample(false, false.index.to_series()).mean(),
        )
        covered.append([low <= 0.9 <= high, fewest <= 1 <= most])
    assert (np.mean(covered, axis=0) >= 0.9).all()


@pytest.mark.parametrize(("gained", "tells"), [(4, False), (7, True)])
def test_a_gain_shows_when_the_sign_test_shows_it(gained, tells):
    nodules, hits = [(scan, 0, 8) for scan in range(30)], [(scan, 0, 2) for scan in range(30)]
    result = gains(tally(scored(range(30), nodules, hits)), tally(scored(range(30), nodules, hits[gained:])))
    assert (result["gained"], result["lost"]) == (gained, 0) and (stats.binomtest(0, gained).pvalue < 0.05) == tells
    for name in ("sensitivity_gain", "cpm_gain"):
        assert result[name] == pytest.approx(gained / 30) and (result[f"{name}_low"] > 0) == tells


def test_each_group_has_the_figures_of_its_own_scans_or_lesions():
    nodules = [(0, 0, 5), (0, 50, 12), (1, 0, 30), (2, 0, 12)]
    marks = [(0, 1, -1), (0, 50, 3), (0, 52, 1), (1, 0, 2), (1, 90, 1), (2, 90, 4), (2, 120, 2), (3, 10, 5)]
    scanners = {"maker": ["GE", "GE", "Canon", ""], "thickness_mm": [1.0, 1.5, 5.0, None]}
    whole = tally(scored(["a", "a", "b", "c"], nodules, marks, [(1, 1, 31), (2, -60, 40), (3, 0, 45)], **scanners))
    rows = pd.DataFrame(group_rows(figures, whole)).set_index(["by", "group"])
    assert rows[["scans", "patients", "lesions", "found", "false_findings"]].T.to_dict("list") == {
        ("all", "all"): [4, 3, 6, 3, 3],
        ("maker", "Canon"): [1, 1, 2, 0, 2],
        ("maker", "GE"): [2, 1, 3, 2, 1],
        ("maker", "unknown"): [1, 1, 1, 1, 0],
        ("kernel", "unknown"): [4, 3, 6, 3, 3],
        ("thickness", "up to 1.5 mm"): [2, 1, 3, 2, 1],
        ("thickness", "1.5 to 3 mm"): [1, 1, 1, 1, 0],
        ("thickness", "over 3 mm"): [1, 1, 2, 0, 2],
        ("size", "under 6 mm"): [4, 3, 1, 0, 0],
        ("size", "10 to 20 mm"): [4, 3, 2, 1, 0],
        ("size", "20 to 30 mm"): [4, 3, 1, 1, 0],
        ("size", "mass"): [4, 3, 2, 1, 0],
        ("size", "unknown"): [4, 3, 0, 0, 3],
        ("type", "solid"): [4, 3, 3, 2, 0],
        ("type", "unknown"): [4, 3, 3, 1, 3],
    }
    alone = scored(["a", "a"], nodules[:3], marks[:5]).froc().cpm()
    assert rows.cpm["maker", "GE"] == pytest.approx(alone) == pytest.approx((2 * 2 / 3 + 5) / 7)
    assert rows.too_small.all() and rows.dice.isna().all()


def test_a_scan_that_is_flooded_with_findings_counts_them_all():
    flooded = scored(["a"], [(0, 0, 8)], [(0, 10 * place, 1 + place / 1000) for place in range(150)])
    assert flooded.froc("finding").above(0) == {"sensitivity": 1, "fp_per_scan": 149}
    assert figures(tally(flooded)).items() >= {"sensitivity": 1, "fp_per_scan": 149}.items()


def test_scans_without_lesions_give_false_findings_and_no_sensitivity():
    result = figures(tally(scored(range(12), [], [(0, 0, 1), (1, 0, -1)])))
    assert result["cpm"] is result["sensitivity"] is None and result["fp_per_scan"] == 1 / 12
    assert figures(tally(scored(range(12), [(0, 0, 8)], [])))["sensitivity"] == 0


def test_the_bootstrap_draws_a_patients_scans_together():
    draws = np.array(list(scored(list("aabc"), [(scan, 0, 8) for scan in range(4)], [(0, 0, 1)]).froc().resamples()))
    assert (draws[:, 0] == draws[:, 1]).all() and (draws[:, 1:].sum(axis=1) == 3).all() and draws[:, 0].std() > 0.5
