"""The other filters, against dense linear algebra."""

import numpy as np
import pytest
import scipy.interpolate
import torch
from helpers import assert_same_function, dense_adjacency, dense_laplacian, path
from torch_geometric.data import Data

from pyg_cheb_coarsen import (
    FastChebConv,
    FourierConv,
    GraphFourier,
    PolynomialConv,
    SpectralSplineConv,
    WaveletConv,
    gaussian_knn_graph,
)


@pytest.fixture
def graph():
    graph = gaussian_knn_graph(torch.rand(15, 2), k=4)
    graph.edge_weight, graph.num_nodes = graph.edge_weight.double(), 16  # One is isolated.
    return graph


def signals(channels, samples=2):
    return torch.randn(samples, 16, channels, dtype=torch.double, requires_grad=True)


@pytest.mark.parametrize("channels", [(2, 3), (3, 2)])
def test_polynomial(graph, channels):
    conv, x = PolynomialConv(*channels, K=5).double(), signals(channels[0])
    powers = (dense_laplacian(graph).matrix_power(k) for k in range(5))
    expected = sum(lin(power @ x) for lin, power in zip(conv.lins, powers, strict=True)) + conv.bias
    out = conv(x, graph.edge_index, graph.edge_weight)
    assert_same_function(out, expected, [x, *conv.parameters()])


@pytest.mark.parametrize("layer", [FastChebConv, PolynomialConv])
@pytest.mark.parametrize("K", [1, 2, 5])
def test_polynomials_reach_exactly_k_minus_one_hops(layer, K):
    out = layer(1, 1, K, bias=False)(torch.eye(9)[:, :1], path(9).edge_index)
    assert out.view(-1).nonzero().view(-1).tolist() == list(range(K))


@pytest.mark.parametrize("normalization", ["sym", None])
def test_graph_fourier(graph, normalization):
    adjacency, fourier, x = dense_adjacency(graph), GraphFourier(graph, normalization), signals(3)
    laplacian = dense_laplacian(graph) if normalization else adjacency.sum(1).diag() - adjacency
    torch.testing.assert_close(fourier.eigenvalues, torch.linalg.eigvalsh(laplacian))
    torch.testing.assert_close(fourier.inverse(fourier(x)), x)
    kernel = fourier.inverse(fourier.eigenvalues[:, None])
    torch.testing.assert_close(fourier.convolve(x, kernel), laplacian @ x)


def filtered(graph, x, response):
    basis = torch.linalg.eigh(dense_laplacian(graph)).eigenvectors
    return torch.einsum("nf,fio,mf,bmi->bno", basis, response, basis, x)


@pytest.mark.parametrize(("samples", "channels"), [(2, (2, 3)), (701, (7, 19))])
def test_fourier_conv(graph, samples, channels):
    conv, x = FourierConv(*channels, graph).double(), signals(channels[0], samples)
    torch.nn.init.normal_(conv.bias)
    assert conv.weight.shape == (16, *channels)
    expected = filtered(graph, x, conv.weight) + conv.bias
    assert_same_function(conv(x), expected, [x, *conv.parameters()])


def test_spline_conv(graph):
    conv, x = SpectralSplineConv(2, 3, graph, K=6).double(), signals(2)
    values = torch.linalg.eigvalsh(dense_laplacian(graph)).numpy()
    knots = values[-1] * np.array([0, 0, 0, 0, 1 / 3, 2 / 3, 1, 1, 1, 1])
    response = scipy.interpolate.BSpline(knots, conv.weight.detach().numpy(), 3)(values)
    assert_same_function(conv(x), filtered(graph, x, torch.tensor(response)), [x])
    constant = SpectralSplineConv(2, 3, graph, K=1).double()
    torch.testing.assert_close(constant(x), x @ constant.weight[0])


@pytest.mark.parametrize("scale", [0, 0.5, 3])
@pytest.mark.parametrize("channels", [(2, 3), (3, 2)])
def test_wavelet_conv(graph, scale, channels):
    conv, x = WaveletConv(*channels, graph, scale, tolerance=1e-10).double(), signals(channels[0])
    torch.nn.init.normal_(conv.theta)
    heat = torch.linalg.matrix_exp(-scale * dense_laplacian(graph))
    expected = heat @ conv.theta.diag() @ heat.inverse() @ conv.lin(x) + conv.bias
    assert_same_function(conv(x), expected, [x, *conv.parameters()], tolerance=1e-8)


def test_a_wavelet_layer_trains_after_inference_mode(graph):
    conv, x = WaveletConv(2, 2, graph, 0.37, inverse_scale=0.0).double(), signals(2)
    with torch.inference_mode():
        conv(x)
    expected = torch.linalg.matrix_exp(-0.37 * dense_laplacian(graph)) @ conv.lin(x)
    assert_same_function(conv(x), expected, [x], tolerance=2e-6)


def test_a_smaller_inverse_scale_smooths(graph):
    conv, x = WaveletConv(2, 2, graph, 2.0, inverse_scale=0.5).double(), signals(2)
    expected = torch.linalg.matrix_exp(-1.5 * dense_laplacian(graph)) @ conv.lin(x)
    assert_same_function(conv(x), expected, [x], tolerance=2e-6)


def test_a_graph_is_decomposed_once(graph, monkeypatch):
    calls, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: calls.append(1) or eigh(matrix))
    layers = [FourierConv(1, 2, graph), SpectralSplineConv(2, 2, graph.clone(), K=4)]
    assert len(calls) == 1
    graph.edge_weight = graph.edge_weight.square()
    assert not torch.allclose(GraphFourier(graph).eigenvalues, layers[0].fourier.eigenvalues)


def test_refusals(graph):
    arc = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)
    for call, message in (
        (lambda: GraphFourier(arc), "directed: 0 -> 1"),
        (lambda: WaveletConv(1, 1, arc, 1.0), "directed"),
        (lambda: GraphFourier(graph, "rw"), "not symmetric"),
        (lambda: FourierConv(1, 1, path(12_001)), "limited to 12,000"),
        (lambda: WaveletConv(1, 1, graph, 7.0), "'scale'"),
        (lambda: FourierConv(1, 1, graph)(torch.ones(5, 1)), "5 rows.*16 nodes"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_spectral_layers_under_transforms(graph):
    conv, x = SpectralSplineConv(7, 19, graph, K=5).float(), signals(7, 701).float()
    expected = torch.autograd.grad(conv(x).square().sum(), x)[0]
    torch.testing.assert_close(torch.func.grad(lambda x: conv(x).square().sum())(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert conv(x[:2]).dtype == conv(x).dtype == torch.float32
