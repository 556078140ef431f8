"""The promotion policy, with stand-ins whose scores are known."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lungfusion.evaluation.froc import match
from lungfusion.pipeline.promotion_inputs import read_policy
from lungfusion.registry.gate import judge
from lungfusion.tables import XYZ
from lungfusion.tracking.lineage import fingerprints

SCANS = np.arange(40)
NODULES = pd.DataFrame({"volume": SCANS, **dict.fromkeys(XYZ, 0.0), "diameter_mm": 6.0})
VOLUMES = pd.DataFrame({"kind": "scan", "dataset": "lidc", "patient_id": SCANS, "seriesuid": SCANS, "hash": SCANS})
TEST = SimpleNamespace(volumes=VOLUMES, nodules=NODULES, of_kind=lambda table, kind: table)


def contender(misses=(), false_per_scan=1, calibrated_on="finder", **lineage):
    false = [NODULES.assign(coordX=50.0, score=0.6)] * false_per_scan
    marks = pd.concat([NODULES.drop(list(misses)).assign(score=0.9), *false])
    manifest, froc = SimpleNamespace(calibrated_on=calibrated_on), match(marks, NODULES, NODULES[:0], SCANS, "volume")
    return SimpleNamespace(
        lineage={"seen": [], "datasets": ["lidc"], "dirty": False} | lineage,
        detector=SimpleNamespace(manifest=manifest),
        measure=lambda test: (froc, froc.above(0.5)),
    )


@pytest.mark.parametrize(
    ("challenger", "champion", "refusal"),
    [
        (contender(), None, None),
        (contender([0]), contender([0, 1, 2]), None),
        (contender(range(13)), None, "CPM 0.675 is below"),
        (contender(false_per_scan=3), None, "false positives a scan"),
        (contender([0, 1]), contender([0]), "below the champion's"),
        (contender(range(5)), contender(range(5, 10)), "paired bootstrap"),
        (contender(unknown_patients=True), None, "patients are unknown"),
        (contender(calibrated_on="listed"), None, "fitted on listed candidates"),
        (contender(dirty=True), None, "uncommitted"),
        (contender(datasets=["lidc", "phantoms"]), None, "phantoms"),
        (contender(), contender(seen=sorted(fingerprints(TEST))[:1]), "champion was trained on patients of the test"),
    ],
)
def test_the_default_policy(challenger, champion, refusal):
    refusals = judge(challenger, champion, TEST, read_policy("default")).refusals
    assert refusal in " ".join(refusals) if refusal else refusals == []


def test_a_misspelt_policy_is_refused(cli):
    Path("mine.yaml").write_text("min_cmp: 0.9\n")
    assert "did you mean 'min_cpm'" in cli("promote", "msh_cnn", "--policy", "mine.yaml").error()
