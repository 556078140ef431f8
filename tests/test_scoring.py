from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from lungfusion.datasets.store import Store
from lungfusion.detection.scoring import Scoring
from lungfusion.evaluation.calibration import platt_scaling, with_threshold
from lungfusion.evaluation.prefilter import nodules_lost
from lungfusion.evaluation.scored import Scored
from lungfusion.networks.msh_cnn import MSHCNN, WithPrefilter

BOTH = Scoring(prefilter=True, prefilter_threshold=-3, flip_averaging=True, flip_threshold=0)


def corner(image):
    """A network whose two decisions are a hundred, and the value in one corner."""
    value = image.flatten(1)[:, :1]
    return torch.cat([torch.full_like(value, 100), value], dim=1)


def slices(*corners):
    return torch.tensor(corners, dtype=torch.float32).view(-1, 1, 2, 2)


def test_each_candidate_gets_only_the_work_that_it_needs():
    image, seen = slices([9, 9, 9, 9], [-1, 7, 7, 7], [1, 2, 3, 6]), []

    def network(views):
        seen.append(len(views))
        return corner(views)

    logits = BOTH.decisions(image, lambda _: torch.tensor([[-4.0], [0], [0]]), network, 2)
    assert logits.tolist() == [[-4, -4], [100, -1], [100, 3]]
    assert seen == [2, 3]


def test_a_batch_that_the_prefilter_dismisses_never_reaches_the_network():
    assert BOTH.decisions(slices([9] * 4), lambda _: torch.tensor([[-5.0]]), pytest.fail, 2).tolist() == [[-5, -5]]


def test_with_its_flips_the_prefilter_dismisses_only_what_each_of_them_does():
    image, seen = slices([-1, -9, -9, -9], [-9, -9, -9, -2], [-9, -5, -6, -7]), []

    def prefilter(views):
        seen.append(len(views))
        return corner(views)[:, 1:]

    logits = replace(BOTH, prefilter_flips=True).decisions(image, prefilter, corner, 2)
    assert logits.tolist() == [[100, -1], [100, -9], [-5, -5]]
    assert seen == [3, 6]


def test_no_score_jumps_at_a_threshold():
    values = torch.linspace(-5, 2, 7001)
    image = torch.stack([values, *[values + 4] * 3], dim=1).view(-1, 1, 2, 2)
    final = BOTH.decisions(image, lambda _: values[:, None] - 0.7, corner, 2)[:, -1]
    assert final.diff().abs().max() < 0.01 and final[-1] == 5


@pytest.mark.parametrize("axes", [(2, 3), (2, 4), (3, 4)])
def test_a_likely_cube_scores_the_same_when_turned_over(axes):
    image = torch.from_numpy(np.random.default_rng(0).uniform(1, 2, (2, 3, 4, 4, 4)))
    flips = Scoring(flip_averaging=True)
    torch.testing.assert_close(*(flips.decisions(each, None, corner, 2) for each in (image, image.flip(axes))))


def test_the_prefilter_trains_apart_from_the_network():
    network = MSHCNN(width=4, branch_widths=(4, 8, 8), hidden=8, prefilter=True)
    WithPrefilter(network)(torch.rand(2, 3, 20, 20, 20))[:, 1].sum().backward()
    moved = {name.split(".")[0] for name, weights in network.named_parameters() if weights.grad.any()}
    assert moved == {"small"}


def scored_scans(logits, labels, scans):
    """Candidates far apart, dealt out over the scans, with a nodule under each of class 1."""
    rows = np.arange(len(logits))
    places = pd.DataFrame({"coordX": 20.0 * rows, "coordY": 0.0, "coordZ": 0.0, "volume": rows % scans})
    volumes = pd.DataFrame({"kind": "scan", "patient_id": range(scans)})
    nodules = places[labels == 1].assign(diameter_mm=6.0)
    store = Store(None, "", volumes, nodules, nodules[:0], places, places[:0])
    flags = {"class": labels, "nodule": np.where(labels, rows, -1), "labelled": True}
    candidates = places.assign(logit=logits, **flags)
    return Scored(store, {}, candidates, pd.DataFrame({"final": logits}), marks=candidates)


@pytest.mark.parametrize(("prefiltered", "lost"), [(5.0, 0), (2.0, 0), (-0.6, 1), (-30.0, 1)])
def test_a_nodule_that_the_prefilter_demotes_counts_as_lost(prefiltered, lost):
    scored = scored_scans(np.array([prefiltered, *np.linspace(1, -17, 19)]), np.eye(20, dtype=int)[0], 1)
    whole = SimpleNamespace(decisions=lambda scan, points: np.array([[5.0]]))
    detector = SimpleNamespace(
        decisions=lambda scan, points: np.array([[prefiltered]]), without_prefilter=lambda: whole
    )
    assert nodules_lost(detector, SimpleNamespace(scan=int), scored.candidates, scored.froc()) == lost


def test_calibration_recovers_the_true_probabilities_and_the_rate_asked_for():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, 10_000)
    labels = (rng.uniform(size=len(logits)) < expit(0.5 * logits - 3)).astype(int)
    scored = scored_scans(logits, labels, 200)
    point = with_threshold(platt_scaling(scored), scored, fp_per_scan=2)
    assert (point.slope, point.intercept) == pytest.approx((0.5, -3), rel=0.06)
    assert (point.probability(logits[labels == 0]) > point.threshold).sum() == 400
