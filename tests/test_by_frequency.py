"""ChebNet's way through the eigenbasis of a small graph, against the recurrence and stock PyG."""

import pickle

import pytest
import torch
from helpers import assert_same_function, untidy_graph
from torch.nn.utils import prune
from torch_geometric.nn import ChebConv
from torch_geometric.utils import to_undirected

from pyg_cheb_coarsen import ChebNet, FastChebConv, GraclusCoarsen, gaussian_knn_graph
from pyg_cheb_coarsen.graph.adjacency import Adjacency
from pyg_cheb_coarsen.nn import by_frequency


@pytest.fixture
def calls(monkeypatch):
    """One entry for each filter that was applied by frequency."""
    seen, original = [], by_frequency.apply_response
    monkeypatch.setattr(by_frequency, "apply_response", lambda *a: seen.append(1) or original(*a))
    return seen


def small_net(graph=None, **settings):
    graph = gaussian_knn_graph(torch.rand(70, 2), k=5) if graph is None else graph
    model = ChebNet(graph, 33, 3, (41,), **{"K": 20, **settings})
    torch.nn.init.normal_(model.convs[0].bias)
    return model, torch.randn(45, graph.num_nodes, 33)


def by_layers(model, x, conv=None):
    (level,) = model.levels
    x = (conv or model.convs[0])(x, level.edge_index, level.edge_weight)
    return model.lins[0](x.relu().flatten(1))


@pytest.mark.parametrize("seed", [3, 5, 8, 17])
@pytest.mark.parametrize("directed", [False, True])
def test_equals_stock(seed, directed, calls, monkeypatch):
    monkeypatch.setattr(by_frequency, "_is_quicker", lambda *_: True)
    graph = untidy_graph(seed, max_nodes=90)
    if not directed:
        graph.edge_index, graph.edge_weight = to_undirected(graph.edge_index, graph.edge_weight)
    model, x = small_net(graph)
    model, x, stock = model.double(), x.double().requires_grad_(), ChebConv(33, 41, 20)
    stock.lins, stock.bias = model.convs[0].lins, model.convs[0].bias
    assert_same_function(model(x), by_layers(model, x, stock), [x, *model.parameters()])
    assert bool(calls) != directed


@pytest.mark.parametrize("filter", ["chebyshev", "polynomial"])
def test_float32_is_as_precise_as_the_recurrence(filter, calls):
    model, x = small_net(filter=filter)
    adjacency = Adjacency(model.levels[0].edge_index, model.levels[0].edge_weight)
    with torch.autocast("cpu", torch.bfloat16):
        assert by_frequency.filter_by_frequency(model.convs[0], x, adjacency).dtype == x.dtype
    out, exact = model(x), by_layers(model.double(), x.double())
    assert len(calls) == 2
    assert (out - exact).norm() < 1e-5 * exact.norm()


def test_half_precision_is_rounded_once():
    model, x = small_net()
    (conv,), (level,), x = model.bfloat16().convs, model.levels, x.bfloat16()
    out = by_frequency.filter_by_frequency(conv, x, Adjacency(level.edge_index, level.edge_weight))
    exact = conv.double()(x.double(), level.edge_index, level.edge_weight)
    torch.testing.assert_close(out, exact.bfloat16(), rtol=2**-7, atol=1e-4)


def test_second_derivatives(calls):
    model, x = small_net()
    model, x = model.double(), x.double().requires_grad_()
    slopes = [
        torch.autograd.grad(out.square().sum(), x, create_graph=True)[0]
        for out in (model(x), by_layers(model, x))
    ]
    assert_same_function(*slopes, [x, *model.parameters()])
    assert calls


def test_follows_the_graph_when_it_changes(calls):
    model, x = small_net()
    with torch.inference_mode():
        before = model(x.clone())
    model(x).sum().backward()
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), before)
    level = model.levels[0]
    level.edge_weight.data.mul_(1 + level.edge_index.sum(0) % 3)
    torch.testing.assert_close(model(x), by_layers(model, x), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(model(x), before, atol=1e-2)
    assert len(calls) == 5


def test_learned_edges_get_their_gradient(calls):
    model, x = small_net()
    model, x = model.double(), x.double()
    weight = model.levels[0].edge_weight.requires_grad_()
    assert_same_function(model(x), by_layers(model, x), [weight])
    assert not calls


def test_fake_nodes_reach_nothing(calls):
    graph = GraclusCoarsen(2)(gaussian_knn_graph(torch.rand(70, 2), k=5))
    model, x = small_net(graph, pool_sizes=(4,))
    expected = model(x)
    x[:, ~graph.real_mask] = torch.nan
    assert torch.equal(model(x), expected)
    assert len(calls) == 2
    assert x.isnan().any()


@pytest.mark.parametrize("K", [1, 20])  # The fused readout, and the eigenbasis.
def test_a_customized_filter_is_called(K):
    class Doubled(FastChebConv):
        def forward(self, *inputs):
            return 2 * super().forward(*inputs)

    model, x = small_net(K=K)
    conv = prune.l1_unstructured(model.convs[0], "bias", 0.3)
    conv.bias_orig.data += 1
    torch.testing.assert_close(model(x), by_layers(model, x), rtol=1e-4, atol=1e-4)
    model.convs[0] = Doubled(33, 41, K)
    torch.testing.assert_close(model(x), by_layers(model, x), rtol=1e-4, atol=1e-4)
