import numpy as np
import pandas as pd
import pytest
import torch

from lungfusion.datasets.store import Store
from lungfusion.detection.scoring import Looks
from lungfusion.evaluation.scores import glance_effect
from lungfusion.networks.msh_cnn import MSHCNN, WithGlance

BOTH = Looks(glance=True, glance_cut=-3, mirrors=True, mirror_cut=0)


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


def test_a_batch_that_the_glance_dismisses_never_reaches_the_network():
    assert BOTH.decisions(slices([9] * 4), lambda _: torch.tensor([[-5.0]]), pytest.fail, 2).tolist() == [[-5, -5]]


def test_no_score_jumps_at_a_cut():
    values = torch.linspace(-5, 2, 7001)
    image = torch.stack([values, *[values + 4] * 3], dim=1).view(-1, 1, 2, 2)
    final = BOTH.decisions(image, lambda _: values[:, None] - 0.7, corner, 2)[:, -1]
    assert final.diff().abs().max() < 0.01 and final[-1] == 5


@pytest.mark.parametrize("axes", [(2, 3), (2, 4), (3, 4)])
def test_a_likely_cube_scores_the_same_when_turned_over(axes):
    image = torch.from_numpy(np.random.default_rng(0).uniform(1, 2, (2, 3, 4, 4, 4)))
    torch.testing.assert_close(BOTH.mirrored(image, corner), BOTH.mirrored(image.flip(axes), corner))


def test_the_glance_trains_apart_from_the_network():
    network = MSHCNN(width=4, branch_widths=(4, 8, 8), hidden=8, glance=True)
    WithGlance(network)(torch.rand(2, 3, 20, 20, 20))[:, 1].sum().backward()
    moved = {name.split(".")[0] for name, weights in network.named_parameters() if weights.grad.any()}
    assert moved == {"small"}


@pytest.mark.parametrize(("nodule_after", "lost"), [(5.0, 0), (-0.6, 1), (-30.0, 1)])
def test_a_nodule_that_the_glance_demotes_counts_as_lost(nodule_after, lost):
    places = pd.DataFrame({"coordX": 20.0 * np.arange(20), "coordY": 0.0, "coordZ": 0.0, "volume": 0})
    volumes = pd.DataFrame({"kind": ["scan"], "patient_id": ["a"]})
    nodules, candidates = places[:1].assign(diameter_mm=6.0), places.assign(diameter_mm=0.0)
    store = Store(None, "", volumes, nodules, nodules[:0], candidates, places[:0])
    without = pd.Series([5.0, *np.linspace(1, -17, 19)])
    glanced = without.clip(lower=-12).mask(without.index == 0, nodule_after)
    assert glance_effect(store, without, glanced) == {"dismissed": (5 + lost) / 20, "lost_nodules": lost, "nodules": 1}
