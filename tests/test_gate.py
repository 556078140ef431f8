"""The promotion policy, with stand-ins whose scores are known."""

import json
import select
import socket
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lungfusion.datasets.store import Store
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.evaluation.scored import Scored
from lungfusion.evaluation.tally import tally
from lungfusion.pipeline.comparison import compare, verdict
from lungfusion.pipeline.promotion_inputs import read_policy
from lungfusion.registry.frozen import freeze, frozen_part
from lungfusion.registry.gate import judge
from lungfusion.tables import XYZ
from lungfusion.tracking.connection import connect
from lungfusion.tracking.patients import record_patients

# One lesion a scan. The last two are masses, and the first five scans are from another maker.
SCANS = np.arange(60)
NODULES = pd.DataFrame({"volume": SCANS, **dict.fromkeys(XYZ, 0.0), "diameter_mm": np.where(SCANS < 58, 7.0, 40.0)})
NAMES = [f"{number:032x}" for number in SCANS]
VOLUMES = pd.DataFrame({"kind": "scan", "dataset": "lidc", **dict.fromkeys(["patient_id", "seriesuid", "hash"], NAMES)})
VOLUMES = VOLUMES.assign(maker=np.where(SCANS < 5, "Acme", "GE"), affine=[np.eye(4)] * len(SCANS))
TEST = Store(Path(), "", VOLUMES, NODULES, *[NODULES[:0]] * 3)
ONE_PATIENT = record_patients(TEST.select(NAMES[:1]))


def scored(misses=(), false=SCANS, patients=TEST):
    """`false` has a scan's number for each false finding in it."""
    found, others = NODULES.drop(list(misses)), NODULES.loc[list(false)].assign(coordX=50.0)
    marks = pd.concat([found.assign(logit=3.0), others.assign(logit=1.0)], ignore_index=True)
    marks = marks.drop(columns="diameter_mm").assign(is_finding=True, outline=None)
    return Scored(patients, {}, marks[:0], marks[:0], marks).calibrated(OperatingPoint())


def contender(misses=(), false=SCANS, calibrated_on="finder", outliner=None, **lineage):
    clean = {"seen": [], "datasets": ["lidc"]}
    return SimpleNamespace(
        lineages={"classifier": clean | lineage, "outliner": clean | (outliner or {})},
        detector=SimpleNamespace(manifest=SimpleNamespace(calibrated_on=calibrated_on)),
        measure=lambda test: tally(scored(misses, false)),
    )


WEAK = contender(range(10, 25))


@pytest.mark.parametrize(
    ("challenger", "champion", "refusal"),
    [
        (contender(), None, None),
        (contender([10]), contender([10, 11, 12]), None),
        (contender(range(21)), None, "CPM 0.650 is below"),
        (contender(false=[*SCANS] * 3), None, "false positives a scan"),
        (contender([10, 11]), contender([10]), "below the champion's"),
        (contender(range(10, 15)), contender(range(15, 20)), "paired bootstrap"),
        (contender(unknown_patients=True), None, "patients are unknown"),
        (contender(outliner={"unknown_patients": True}), None, "patients are unknown"),
        (contender(calibrated_on="listed"), None, "fitted on listed candidates"),
        (contender(datasets=["lidc", "phantoms"]), None, "phantoms"),
        (contender(), contender(seen=ONE_PATIENT), "champion was trained on patients of the test"),
        (contender(calibration=ONE_PATIENT), None, "challenger's threshold was set on patients of the test"),
        (contender(outliner={"seen": ONE_PATIENT}), None, "challenger's outliner was trained on patients of the test"),
    ],
)
def test_the_default_policy(challenger, champion, refusal):
    judged = judge(challenger, champion, TEST, read_policy("default"), committed=True)
    assert refusal in " ".join(judged.refusals) if refusal else judged.refusals == []
    assert judged.seen == ({NAMES[0]} if "patients of" in (refusal or "") else set())


@pytest.mark.parametrize(
    ("challenger", "champion", "refusals"),
    [
        (contender([0]), WEAK, []),
        (contender([0, 1]), WEAK, ["where maker is Acme it finds 3 of 5 lesions, and the champion 5"]),
        (contender([59]), WEAK, ["it misses 1 of the 2 masses that the champion finds"]),
        (contender([59]), contender([*range(10, 25), 58]), ["it misses 1 of the 1 masses that the champion finds"]),
        (
            contender(false=[*range(5)] * 4),
            WEAK,
            ["where maker is Acme it makes 4.0 false findings a scan, and the champion 1.0"],
        ),
    ],
)
def test_a_model_that_is_better_overall_is_held_to_each_group(challenger, champion, refusals):
    judged = judge(challenger, champion, TEST, read_policy("default"), committed=True)
    assert judged.figures["challenger"]["cpm_gain_lower_bound"] > 0 and judged.refusals == refusals


def test_uncommitted_source_is_refused():
    assert "uncommitted" in judge(contender(), None, TEST, read_policy("default"), committed=False).refusals[0]


def test_a_misspelt_policy_is_refused(cli):
    Path("mine.yaml").write_text("min_cmp: 0.9\n")
    assert "did you mean 'min_cpm'" in cli("promote", "msh_cnn", "--policy", "mine.yaml").error()


@pytest.mark.parametrize(
    ("misses", "parents_misses", "patients", "epoch", "expected"),
    [
        ([], range(10), 20, 4, "better"),
        ([], range(2), 20, 4, "no_worse"),
        ([0], [], 20, 4, "worse"),
        ([], [], 20, 0, "worse"),
        ([], range(4), 4, 4, "too_few"),
    ],
)
def test_fine_tuned_weights_against_their_parent(misses, parents_misses, patients, epoch, expected):
    part = TEST.select(NAMES[:patients])
    figures = compare(scored(misses, patients=part), scored(parents_misses, patients=part))
    assert figures["cpm_gain"] == pytest.approx((len(parents_misses) - len(misses)) / patients)
    assert verdict(figures, epoch, min_patients=5) == expected


@pytest.fixture
def client():
    """Two versions of one model."""
    client = connect()
    client.create_registered_model("ours")
    for number in (1, 2):
        client.create_model_version("ours", "nowhere", tags={"package": f"msh_cnn-{number}", "cpm": "0.123"})
    return client


def test_a_frozen_test_set_may_grow_and_not_shrink_or_change(client):
    freeze(client, "ours", "1", TEST.select(NAMES[:30]))
    assert list(frozen_part(client, "ours", TEST).volumes.hash) == NAMES[:30]
    assert frozen_part(client, "ours", TEST.select(NAMES[1:])) is None
    assert frozen_part(client, "ours", replace(TEST, nodules=NODULES[1:])) is None


def test_models_shows_each_decision_and_compares_only_on_the_frozen_set(client, cli):
    def decide(version, when, event, test_set, cpm, refusals=()):
        entry = {"event": event, "who": "ann", "when": when, "why": "", "test_set": test_set, "refusals": refusals}
        figures = {"figures": {"challenger": {"cpm": cpm}}}
        client.set_model_version_tag("ours", version, f"history.{when}", json.dumps(entry | figures))

    client.set_registered_model_tag("ours", "frozen_test_set", "aaa")
    client.set_model_version_tag("ours", "1", "history.notes", "another team's")
    decide("1", "2030", "approved", "aaa", 0.881)
    decide("2", "2031", "refused", "bbb", 1.0, ["too few scans"])
    shown = cli("models").out
    first, second = (line for line in shown.splitlines() if "msh_cnn-" in line)
    assert "approved" in first and "0.881" in first and "refused" in second and "1.000" not in second
    assert "CPM 1.000 on test set bbb, which is not the frozen one; too few scans" in shown and "0.123" not in shown


def test_another_teams_model_is_refused(client, cli):
    Path("theirs").mkdir(), Path("theirs/MLmodel").touch()
    client.create_model_version("ours", str(Path("theirs").resolve()))
    assert "is not a lungfusion model" in cli("export", "models:/ours/3", "-o", "zoo").error()


def test_unity_catalog_is_refused_before_any_connection(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as catalog:
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"uc:http://127.0.0.1:{catalog.getsockname()[1]}")
        assert "Unity Catalog cannot" in cli("models").error()
        assert select.select([catalog], [], [], 0)[0] == []
