import json
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.evaluation.froc import RATES, match
from lungfusion.evaluation.papers import comparison_table
from lungfusion.tables import POINT, XYZ


def table(rows, last):
    return pd.DataFrame(rows, columns=[*POINT, last]).astype(dict.fromkeys([*XYZ, last], float))


def plain_sensitivities(marks, nodules, excluded, scans):
    """The rules as loops, in exact fractions."""

    def inside(mark, finding):
        radius = 5 if finding[4] < 0 else finding[4] / 2
        return (
            mark[0] == finding[0]
            and sum((a - b) ** 2 for a, b in zip(mark[1:4], finding[1:4], strict=True)) < radius**2
        )

    kept = []
    for scan in scans:
        own = sorted((mark for mark in marks if mark[0] == scan), key=lambda mark: -mark[4])
        kept += [mark for mark in own if len(own) <= 100 or mark[4] > own[100][4]]
    best = [max((mark[4] for mark in kept if inside(mark, nodule)), default=-1) for nodule in nodules]
    false = [mark[4] for mark in kept if not any(inside(mark, finding) for finding in nodules + excluded)]
    levels = sorted({mark[4] for mark in kept}, reverse=True)
    curve = [(0, 0)] + [(sum(s >= level for s in false), sum(s >= level for s in best)) for level in levels]
    for rate in RATES:
        allowed = Fraction(rate) * len(scans)
        left = [point for point in curve if point[0] <= allowed][-1]
        right = next((point for point in curve if point[0] > allowed), None)
        rise = (right[1] - left[1]) * (allowed - left[0]) / (right[0] - left[0]) if right else 0
        yield float((left[1] + rise) / len(nodules))


@given(st.integers(0, 2**32 - 1))
def test_equals_the_rules_written_as_loops(seed):
    rng = np.random.default_rng(seed)
    scans = list(range(rng.integers(1, 9)))

    def points(count, last, among=scans):
        return [[int(rng.choice(among)), *rng.integers(0, 12, 3).tolist(), int(rng.choice(last))] for _ in range(count)]

    marks = points(rng.integers(0, 260), range(30), [*scans, 0, 0, 99])
    nodules, excluded = points(rng.integers(1, 9), [4, 6, 10]), points(rng.integers(0, 4), [-1, 6])
    froc = match(
        table(marks, "score"), table(nodules, "diameter_mm"), table(excluded, "diameter_mm"), scans, "seriesuid"
    )
    np.testing.assert_allclose(froc.sensitivities(), list(plain_sensitivities(marks, nodules, excluded, scans)))


def test_a_resample_equals_scoring_the_repeated_scans():
    nodules = table([[scan, 0, 0, 0, 6] for scan in "abc"], "diameter_mm")
    marks = table([["a", 0, 0, 0, 5], ["b", 0, 0, 0, 2], ["a", 50, 0, 0, 3], ["c", 50, 0, 0, 9]], "score")
    weighted = match(marks, nodules, nodules[:0], list("abc"), "seriesuid").sensitivities(weights=np.array([2, 1, 0]))
    marks, nodules = (pd.concat([rows, rows[rows.seriesuid == "a"].assign(seriesuid="A")]) for rows in (marks, nodules))
    np.testing.assert_allclose(weighted, match(marks, nodules, nodules[:0], list("aAb"), "seriesuid").sensitivities())


def test_the_threshold_lets_through_the_rate_asked_for():
    marks = table([[scan, 50 + step, 0, 0, step + scan / 10] for scan in range(4) for step in range(9)], "score")
    nodules = table([[0, 0, 0, 0, 6]], "diameter_mm")
    froc = match(marks, nodules, nodules[:0], range(4), "seriesuid")
    assert [froc.above(froc.threshold_at(rate))["fp_per_scan"] for rate in (0.5, 1, 2, 50)] == [0.5, 1, 2, 9]


def test_calibration_never_ties_the_best_marks():
    assert (np.diff(OperatingPoint(2.0, 1.0).probability(np.linspace(-80, 80, 2000))) > 0).all()


def test_equals_the_official_script(real_data, cli):
    luna, scored = real_data / "luna16", real_data / "luna16/scored_submission"
    outcome = cli(
        *("froc", scored / "submission.csv", "--annotations", luna / "annotations.csv"),
        *("--excluded", luna / "annotations_excluded.csv", "--seriesuids", scored / "seriesuids.csv", "-o", "out"),
    )
    metrics = json.loads(Path("out/metrics.json").read_text())
    official = dict(re.findall(r"\s+(.+): (\d+)\n", (scored / "official_counts.txt").read_text()))
    names = {
        "True positives": "true_positives",
        "False positives": "false_positives",
        "False negatives": "false_negatives",
        "Total number of candidates": "marks",
        "Total number of nodules": "nodules",
        "Ignored candidates on excluded nodules": "ignored_on_excluded",
        "Ignored candidates which were double detections on a nodule": "ignored_repeats",
    }
    assert {ours: int(official[theirs]) for theirs, ours in names.items()} == {
        key: metrics[key] for key in names.values()
    }
    np.testing.assert_allclose(
        pd.read_csv("out/froc.csv"), np.loadtxt(scored / "official_curve.csv", delimiter=","), atol=1e-9
    )
    assert "CPM 0.806803" in outcome.out
    assert metrics["cpm_low"] < metrics["cpm"] < metrics["cpm_high"]


def test_says_what_the_official_script_hides_and_refuses_bad_tables(cli):
    table([["a", 0, 0, 0, 0.9], ["z", 0, 0, 0, 0.5]], "probability").to_csv("marks.csv")
    table([["a", 0, 0, 0, 6], ["b", 0, 0, 0, 12]], "diameter_mm").to_csv("truth.csv")
    Path("list.csv").write_text("a\nb\n")
    command = ("froc", "marks.csv", "--annotations", "truth.csv", "--seriesuids", "list.csv", "-o", "out")
    notes = cli(*command).err
    assert "1 marks lie on scans that are not listed" in notes and "1 listed scans have no marks" in notes
    assert pd.read_csv("out/missed.csv").seriesuid.tolist() == ["b"]
    assert pd.read_csv("out/by_size.csv").to_numpy().tolist() == [["6-10 mm", 1, 1, 1.0], ["10-20 mm", 1, 0, 0.0]]
    table([], "diameter_mm").to_csv("truth.csv")
    assert "truth.csv: has no rows" in cli(*command).error()
    table([["a", 0, 0, 0, np.nan]], "probability").to_csv("marks.csv")
    assert "marks.csv: row 2" in cli(*command).error()


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({}, "the paper's data and protocol"),
        ({"ignored_on_excluded": 0}, "excluded findings"),
        ({"scans": 88}, "data differ"),
        ({"protocol": "own"}, "another protocol"),
        ({"datasets": "phantoms"}, "phantoms"),
    ],
)
def test_the_comparison_says_what_differs(change, note):
    run = {"source": "run", "model": "msh_cnn", "protocol": "msh_cnn_v1", "datasets": "luna16", "scans": 888}
    rows = comparison_table([run | {"nodules": 1186, "ignored_on_excluded": 9} | change])
    assert note in rows.note[rows.source == "run"].item()
