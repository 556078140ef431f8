from itertools import product

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.filters import gabor_kernel
from torch import nn

from lungfusion.errors import InputError
from lungfusion.networks.batch_norm import NarrowBatchNorm3d
from lungfusion.networks.convolution import PaddedConv3d
from lungfusion.networks.mfmpf.filters import Bilateral, Gabor, LaplacianOfGaussian, Trilateral
from lungfusion.networks.mfmpf.hierarchy import MFMPF
from lungfusion.networks.msh_cnn import MSHCNN, Inception3d
from lungfusion.networks.weights import with_weights
from lungfusion.packaging.widening import widened

IMAGE = np.random.default_rng(0).random((24, 24))
SMALL = {"width": 4, "branch_widths": (4, 8, 8), "hidden": 8}
FEATURES = [{"filter": "raw"}, {"filter": "log", "sigma": 1.0}]


def filtered(module):
    return module(torch.tensor(IMAGE).float()[None, None])[0, 0].numpy()


def test_log_equals_scipy():
    expected = ndimage.gaussian_laplace(IMAGE, 2.0, mode="nearest")
    np.testing.assert_allclose(filtered(LaplacianOfGaussian(24, sigma=2.0)), expected, atol=2e-5)


def test_gabor_equals_scikit_image():
    kernel = gabor_kernel(0.15, np.radians(30), sigma_x=2, sigma_y=2, n_stds=6).real
    expected = ndimage.convolve(IMAGE, kernel, mode="nearest")
    np.testing.assert_allclose(filtered(Gabor(24, sigma=2.0, frequency=0.15, angle=30)), expected, atol=5e-5)


@pytest.mark.parametrize("sigma_laplacian", [np.inf, 0.8])
def test_bilateral_and_trilateral_equal_a_plain_loop(sigma_laplacian):
    laplacian, expected = ndimage.laplace(IMAGE, mode="nearest"), np.zeros_like(IMAGE)
    for centre in np.ndindex(24, 24):
        weights, values = [], []
        for step in product(range(-2, 3), repeat=2):
            other = tuple(np.clip(np.add(centre, step), 0, 23))
            exponent = np.dot(step, step) / 1.5**2 + ((IMAGE[other] - IMAGE[centre]) / 0.2) ** 2
            exponent += ((laplacian[other] - laplacian[centre]) / sigma_laplacian) ** 2
            weights.append(np.exp(-exponent / 2))
            values.append(IMAGE[other])
        expected[centre] = np.average(values, weights=weights)
    settings = {"radius": 2, "sigma_space": 1.5, "sigma_range": 0.2}
    module = Trilateral(**settings, sigma_laplacian=0.8) if sigma_laplacian < 1 else Bilateral(**settings)
    np.testing.assert_allclose(filtered(module), expected, atol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_narrow_batch_norm_equals_pytorchs_in_values_gradients_and_statistics(precision, tolerance):
    torch.manual_seed(0)
    features = (torch.randn(4, 7, 5, 6, 4) * 3 + 2).to(precision, memory_format=torch.channels_last_3d)
    weights, direction, results = torch.randn(7), torch.randn(4, 7, 5, 6, 4, dtype=precision), []
    for layer in (NarrowBatchNorm3d(7), nn.BatchNorm3d(7)):
        layer.weight.data.copy_(weights)
        inputs = features.clone().requires_grad_()
        (output := layer(inputs)).backward(direction)
        results.append([output, inputs.grad, layer.weight.grad, layer.bias.grad, layer.eval()(features)])
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def test_the_two_streams_integrate_the_scales_in_opposite_orders():
    image = torch.rand(2, 3, 20, 20, 20)
    for interchange, last_scales in ((False, [2, 0]), (True, [0, 2])):
        network = MSHCNN(**SMALL, interchange=interchange)
        for stream, scale in zip((network.first_stream, network.second_stream), last_scales, strict=True):
            assert torch.equal(stream[0](image)[:, -1], image[:, scale])


@pytest.mark.parametrize("learned", [True, False])
def test_fusion_weights_learn_unless_ablated(learned):
    network = MSHCNN(**SMALL, learned_fusion=learned)
    network(torch.rand(2, 3, 20, 20, 20)).sum().backward()
    assert (network.fusion.gamma.grad is not None) == learned


def test_inception_ablations():
    kinds = [("pooling", "pooling"), ("pooling", "inception"), ("inception", "inception")]
    counts = [sum(isinstance(m, Inception3d) for m in MSHCNN(**SMALL, branches=each).modules()) for each in kinds]
    assert counts == [0, 2, 4]


def test_each_slice_decision_depends_on_its_own_slice_alone():
    torch.manual_seed(0)
    network, image = MFMPF(features=FEATURES).eval(), torch.rand(1, 18, 56, 56)
    changed = image.clone()
    changed[0, 6 + 4] = torch.rand(56, 56) * 9
    moved = (network.decisions(image) != network.decisions(changed))[0]
    assert {name for name, differs in zip(network.decision_names(), moved, strict=True) if differs} == {
        *(f"{level}/{feature}{rest}" for feature in ("raw", "log") for level, rest in
          [("slice", "/coronal/4"), ("perspective", "/coronal"), ("volume", "")]),
        "final",
    }  # fmt: skip


def test_grouped_slice_networks_share_no_gradient():
    network = MFMPF(features=FEATURES)
    column = network.decision_names().index("slice/log/coronal/0")
    network.slice_level(torch.rand(3, 18, 56, 56))[:, column].square().sum().backward()
    for weights in network.slice_level.parameters():
        assert not weights.grad.reshape(6, -1)[[0, 1, 2, 3, 5]].any()
    assert network.slice_level.networks.convolutions[1].weight.grad.reshape(6, -1)[4].any()


def test_weights_of_another_shape_are_refused():
    torch.save(MSHCNN(**SMALL).state_dict(), "model.pt")
    with pytest.raises(InputError, match="another shape"):
        with_weights(MSHCNN(**SMALL | {"width": 8}), "model.pt")


@pytest.mark.parametrize(("stride", "side"), [(1, 6), (2, 6), (2, 5)])
def test_padded_convolution_trains_like_the_stock_one(stride, side):
    torch.manual_seed(0)
    ours, stock = PaddedConv3d(4, 3, 3, stride), torch.nn.Conv3d(4, 3, 3, stride, padding=1)
    stock.load_state_dict(ours.state_dict())
    features = torch.randn(2, 4, side, side, side, requires_grad=True)
    gradients = [
        torch.autograd.grad(layer(features).square().sum(), [features, *layer.parameters()]) for layer in (ours, stock)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("interchange", [False, True])
def test_a_widened_network_is_the_same_function_without_odd_channels(interchange):
    network, image = MSHCNN(**SMALL, interchange=interchange), torch.rand(2, 3, 20, 20, 20)
    torch.optim.swa_utils.update_bn([image], network)
    wide = widened(network)
    torch.testing.assert_close(wide(image), network.eval()(image), atol=1e-4, rtol=1e-4)
    before, after = ({getattr(layer, "out_channels", 0) for layer in each.modules()} for each in (network, wide))
    assert before - after == {3}
