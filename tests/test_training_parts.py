"""The values that the optimiser, the schedule and the augmentations give."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ignite.engine import Engine
from scipy import ndimage

from lungfusion.scans.crops import Blocks
from lungfusion.scans.scan import Scan
from lungfusion.training import CosineSchedule, build_optimizer
from lungfusion.transforms import RandHazed, RandPaperMoved, RandPaperNoised, RandScannerd, RandThickSlicesd


def test_muon_steps_along_the_orthogonalised_gradient_of_each_group():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(8, 12, 3, groups=2)
    before, gradient = layer.weight.detach().clone(), torch.randn_like(layer.weight)
    layer.weight.grad = gradient.clone()
    build_optimizer("muon", layer, learning_rate=0.1, weight_decay=0.5).step()
    step = (0.95 * before - layer.weight.detach()).view(2, 6, 36) / (0.1 * 0.2 * 36**0.5)
    left, _, right = torch.linalg.svd(gradient.view(2, 6, 36), full_matrices=False)
    # In the gradient's own singular vectors the step is diagonal, with values near 1.
    in_basis = left.mT @ step @ right.mT
    values = in_basis.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(in_basis, torch.diag_embed(values), atol=1e-3, rtol=0)
    assert values.min() > 0.65 and values.max() < 1.25


def test_the_schedule_warms_up_and_then_follows_a_cosine():
    rates, trainer = [], Engine(lambda engine, _: rates.append(engine.optimizer.param_groups[0]["lr"]))
    trainer.optimizer = SimpleNamespace(param_groups=[{}])
    CosineSchedule(peak=2.0).attach(trainer)
    trainer.run(range(500), max_epochs=2)
    np.testing.assert_allclose([rates[step] for step in (0, 20, 40, 500, 750, 999)], [0, 1, 2, 1, 0.293, 0], atol=0.03)


def scanned(voxels, **strengths):
    transform = RandScannerd(
        **{"noise_hu": 0, "sharpen": 0, "blur": 0, "offset_hu": 0, "low_dose": 0} | strengths
    ).set_random_state(0)
    return transform({"blocks": [Blocks(voxels.float(), None, torch.ones(len(voxels), 3))]})["blocks"][
        0
    ].above_air.numpy()


def test_scanner_changes_stay_within_their_strengths():
    flat = torch.full((200, 4, 24, 24), 1000)
    np.testing.assert_allclose(scanned(flat, sharpen=0.45, blur=0.25), 1000, atol=0.01)
    noise, offsets = scanned(flat, noise_hu=70).std(axis=(1, 2, 3)), scanned(flat, offset_hu=30)[:, 0, 0, 0] - 1000
    assert 65 < noise.max() < 74 and (noise < 0.01).mean() == pytest.approx(0.4, abs=0.1)
    assert -30.01 < offsets.min() < -25 and 25 < offsets.max() < 30.01
    assert 130 < scanned(flat, noise_hu=70, low_dose=0.5).std(axis=(1, 2, 3)).max() < 148


def test_haze_fills_lung_and_leaves_airways_and_tissue():
    airway_lung_tissue = torch.tensor([0, 150, 1040]).expand(300, 4, 4, 3)
    blocks = Blocks(airway_lung_tissue.float(), None, torch.ones(300, 3))
    hazed = RandHazed(prob=0.5, most=0.6).set_random_state(0)({"blocks": [blocks]})["blocks"][0].above_air
    assert hazed[..., ::2].equal(airway_lung_tissue[..., ::2].float())
    lung = hazed[..., 1].flatten(1)
    assert lung.min() == 150 and lung.max() == pytest.approx(150 + 0.6 * 850)
    assert (lung > 150).any(dim=1).float().mean() == pytest.approx(0.5, abs=0.1)


def test_thick_slices_keep_each_value_at_its_place():
    ramp = Scan(np.broadcast_to(np.arange(0, 600, 10, dtype="i2")[:, None, None], (60, 4, 4)), np.eye(4))
    batch = {"scan": [ramp] * 40, "point": np.tile([2, 2, 30], (40, 1))}
    thick = RandThickSlicesd(prob=1).set_random_state(0)(batch)["scan"]
    assert {scan.spacing[2] for scan in thick} == {3, 4, 5}
    for scan in thick:
        np.testing.assert_allclose(scan.hu[:, 0, 0], 10 * scan.offsets_from(0)[:, 0, 0, 2])


def test_a_blur_moves_nothing_and_loses_nothing():
    point = torch.zeros(50, 7, 7, 7)
    point[:, 3, 3, 3] = 1000
    blurred = scanned(point, blur=0.25)
    np.testing.assert_allclose(blurred.sum(axis=(1, 2, 3)), 1000, atol=0.01)
    np.testing.assert_allclose([ndimage.center_of_mass(each) for each in blurred], 3, atol=1e-5)
    assert blurred.max(axis=(1, 2, 3)).min() < 300


def test_the_papers_augmentation_makes_108_copies_of_nodules_alone():
    labels, scan = np.arange(4000) % 2, SimpleNamespace(spacing=np.array([0.5, 0.5, 2]))
    batch = {
        "label": labels,
        "scan": [scan] * 4000,
        "point": np.zeros((4000, 3)),
        "frame": np.tile(np.eye(3), (4000, 1, 1)),
    }
    moved = RandPaperMoved().set_random_state(0)(batch)
    copies = np.column_stack([moved["point"], moved["frame"].reshape(-1, 9)]) + 0.0
    assert [len(np.unique(copies[labels == label], axis=0)) for label in (0, 1)] == [1, 108]
    assert moved["point"].max(axis=0).tolist() == [1, 1, 4]

    noised = RandPaperNoised().set_random_state(0)({"image": torch.zeros(4000, 50), "label": torch.tensor(labels)})
    assert not noised["image"][::2].any() and noised["image"][1::2].var() == pytest.approx(0.4, abs=0.01)
