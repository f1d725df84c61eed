"""FastChebConv equals PyG's ChebConv."""

import numpy as np
import pytest
import torch
from helpers import assert_same_function, pair, path, undirected, untidy_graph
from torch_geometric.data import Batch
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import FastChebConv
from pyg_cheb_coarsen.graph.adjacency import Adjacency
from pyg_cheb_coarsen.kernels.cpu import (
    flat_mixing,
    mixing,
    planes,
    sparse_mixing,
    sweeps,
)


def assert_equal_layers(layers, *args, tolerance=1e-9):
    inputs = [arg for arg in args if torch.is_tensor(arg) and arg.requires_grad]
    leaves = [[*inputs, *layer.parameters()] for layer in layers]
    assert_same_function(*(layer(*args) for layer in layers), *leaves, tolerance=tolerance)


def random_edges(nodes, edges):
    return torch.randint(nodes, (2, edges)), torch.rand(edges, dtype=torch.double) + 0.1


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("seed", [2, 3, 4, 5, 6, 7, 8, 9])
def test_untidy_graphs(seed, normalization):
    graph = untidy_graph(seed)
    layers = pair(3, 1 + seed % 5, seed - 1, normalization, bias=seed % 2)
    weight = graph.edge_weight if seed % 3 else None
    assert_equal_layers(layers, graph.x.requires_grad_(), graph.edge_index, weight, None, 7.0)


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
def test_a_negative_weight_can_give_the_largest_entry(normalization):
    graph = undirected([(0, 1), (0, 2), (1, 3), (2, 3)], [-5, 6, 6, -5])
    x, weight = torch.randn(4, 2).double().requires_grad_(), graph.edge_weight.double()
    assert_equal_layers(pair(2, 3, 4, normalization), x, graph.edge_index, weight)


def test_equal_bytes_in_another_layout_are_another_graph():
    layers, x, ids = pair(2, 3, 3), torch.randn(9, 2).double(), torch.randint(9, (40,))
    for edge_index in (ids.view(2, 20), ids.view(20, 2).T, ids.view(2, 20)[:, ::2]):
        assert_equal_layers(layers, x, edge_index)


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_and_teams(seed, dtype, threads):
    rng = np.random.default_rng(seed)
    threads(1 + seed % 3)
    nodes, batch, narrow, wide = (int(np.exp(rng.uniform(0, top))) for top in (6, 4.5, 4.5, 5))
    edge_index, weight = random_edges(nodes, 4 * nodes)
    x = torch.randn(batch, nodes, narrow, dtype=dtype, requires_grad=seed % 4 > 0)
    layers = pair(narrow, wide if seed % 5 else narrow, int(rng.integers(2, 14)), dtype=dtype)
    weight = torch.cat([weight, weight]).to(dtype)
    edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
    tolerance = 1e-4 if dtype == torch.float else 1e-10
    assert_equal_layers(layers, x, edge_index, weight, tolerance=tolerance)


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize("seed", range(24))
def test_learned_edges_of_random_shapes(seed, dtype, threads):
    rng = np.random.default_rng(100 + seed)
    threads(1 + seed % 3)
    nodes, batch, ins, outs = (int(np.exp(rng.uniform(0.7, top))) for top in (6, 4.5, 4, 4))
    edge_index, weight = random_edges(nodes, 4 * nodes)
    ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])  # No degree is 0.
    edge_index = torch.cat([edge_index, ring], dim=1)
    weight = torch.cat([weight, torch.ones(nodes)]).to(dtype).requires_grad_()
    x = torch.randn(batch, nodes, ins - 1, dtype=dtype, requires_grad=seed % 4 > 0)
    layers = pair(ins - 1, outs - 1, int(rng.integers(2, 8)), "rw", seed % 5 > 0, dtype=dtype)
    largest = torch.tensor(2.5, dtype=dtype, requires_grad=True)
    tolerance = 1e-3 if dtype == torch.float else 1e-9
    assert_equal_layers(layers, x, edge_index, weight, None, largest, tolerance=tolerance)


@pytest.mark.parametrize("channels", [(5, 6), (6, 5)])
@pytest.mark.parametrize(("batch", "nodes"), [(1, 60_000), (23, 3000)])
def test_learned_edges_where_the_planes_come_in_parts(batch, nodes, channels, threads):
    threads(2)
    edge_index = path(nodes).edge_index
    weight = (torch.rand(edge_index.size(1), dtype=torch.double) + 0.1).requires_grad_()
    x = torch.randn(batch, nodes, channels[0], dtype=torch.double, requires_grad=True)
    assert_equal_layers(pair(*channels, 4), x, edge_index, weight)


def test_learned_edges_with_inputs_that_are_mostly_zeros(directions):
    x = torch.randn(1101, 1433).double() * (torch.rand(1101, 1433) < 0.03)
    edge_index = path(1101).edge_index
    weight = (torch.rand(edge_index.size(1), dtype=torch.double) + 0.1).requires_grad_()
    assert_equal_layers(pair(1433, 17, 3), x, edge_index, weight)
    assert directions == {True, False}


def test_a_graph_too_large_for_the_cache():
    edge_index, weight = random_edges(20_000, 30_000)
    x = torch.randn(20_000, 33, dtype=torch.double, requires_grad=True)
    assert_equal_layers(pair(33, 34, 3, "rw"), x, edge_index, weight)


@pytest.mark.parametrize("team", [1, 2, 3])
@pytest.mark.parametrize(
    "long_arc", [None, (30_000, 29_000), (29_000, 30_000), (39_000, 20_000), (39_999, 0)]
)
def test_orders_that_follow_each_other_down_a_long_graph(long_arc, team, threads):
    threads(team)
    source = torch.arange(40_000).repeat(2)
    edge_index = torch.stack([source, source + torch.randint_like(source, -90, 40)])
    edge_index = edge_index.clamp(0, 39_999)
    if long_arc:  # The orders must fall further behind, or go one after the other.
        edge_index[:, 0] = torch.tensor(long_arc)
    x = torch.randn(2, 40_000, 17, dtype=torch.double, requires_grad=True)
    assert_equal_layers(pair(17, 18, 4, "rw"), x, edge_index)


@pytest.mark.parametrize("seed", range(36))
def test_orders_that_share_their_memory(seed, threads, monkeypatch):
    """Short sweeps make a small graph take many bands, with neighbours as far off as allowed."""
    monkeypatch.setattr(sweeps, "_SWEEP_BYTES", 1 << (10 + seed % 6))
    rng = np.random.default_rng(seed)
    threads(1 + seed % 4)
    nodes, reach = int(rng.integers(5_000, 10_000)), 64 * int(rng.integers(1, 4))
    batch, narrow, wide, K = (int(np.exp(rng.uniform(0, top))) for top in (2.5, 3, 3, 2.3))
    source = torch.arange(nodes).repeat(3)
    target = source + torch.randint_like(source, -reach, reach + 1)
    target[:nodes] = source[:nodes] + (reach if seed % 2 else -reach)
    edge_index = torch.stack([source, target.clamp(0, nodes - 1)])
    x = torch.randn(batch, nodes, narrow, dtype=torch.double, requires_grad=seed % 3 > 0)
    layers = pair(narrow, wide, K + 1, "rw")
    assert_equal_layers(layers, x, edge_index)
    with torch.no_grad():
        torch.testing.assert_close(*(layer(x, edge_index) for layer in layers))


def test_the_planes_of_a_long_graph_take_the_memory_of_about_one(monkeypatch, threads):
    threads(2)
    sizes, working = [], planes.working
    monkeypatch.setattr(planes, "working", lambda *a: sizes.append(np.prod(a[0])) or working(*a))
    x, ids = torch.randn(300_000, 32), torch.arange(299_999)
    with torch.no_grad():
        FastChebConv(32, 32, K=8)(x, torch.stack([ids, ids + 1]))
    assert x.numel() < sum(sizes) < 2 * x.numel()


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(("channels", "team"), [((1, 3), 2), ((5, 2), 3), ((11, 8), 1)])
def test_rows_that_are_stored_by_length(channels, team, flow, threads):
    """With hubs, empty rows and a last window that is not full."""
    threads(team)
    nodes = 9001
    edge_index = (torch.rand(2, 30_000) ** torch.tensor([[1], [4]]) * nodes).long()
    x = torch.randn(nodes, channels[0], dtype=torch.double, requires_grad=True)
    layers = pair(*channels, 5, "rw", flow=flow)
    rows = layers[0].laplacian(x, Adjacency(edge_index)).rows
    assert (rows.diff() < 0).any(dim=1).all()
    assert_equal_layers(layers, x, edge_index)
    slopes = [
        torch.autograd.grad(layer(x, edge_index).square().sum(), x, create_graph=True)[0]
        for layer in layers
    ]
    assert_same_function(*slopes, [x])
    # `vmap` takes the same matrix through the portable path.
    outs = [torch.vmap(layer)(x[None], edge_index=edge_index) for layer in layers]
    assert_same_function(*outs, [x])


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize("channels", [(1, 1), (1, 3), (4, 1)])
@pytest.mark.parametrize(
    ("batch", "nodes", "K", "team"), [(1, 20_011, 2, 2), (7, 9_001, 8, 3), (67, 403, 14, 1)]
)
def test_one_channel_and_a_few(batch, nodes, K, team, channels, dtype, threads, monkeypatch):
    """The planes are mixed as flat rows, whose padding must not reach the results."""
    flattened, flat = [], flat_mixing._flat
    monkeypatch.setattr(flat_mixing, "_flat", lambda wave: flattened.append(1) or flat(wave))
    monkeypatch.setattr(sweeps, "_SWEEP_BYTES", 1 << 14)
    threads(team)
    source = torch.arange(nodes).repeat(2)
    edge_index = torch.stack([source, (source + torch.randint_like(source, 60)) % nodes])
    edge_index = edge_index[:, edge_index[0] < edge_index[1]]
    x = torch.randn(batch, nodes, channels[0], dtype=dtype, requires_grad=True)
    layers = pair(*channels, K, dtype=dtype)
    tolerance = 1e-4 if dtype == torch.float else 1e-10
    assert_equal_layers(
        layers, x, torch.cat([edge_index, edge_index.flip(0)], 1), tolerance=tolerance
    )
    assert flattened


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize("channels", [(1, 259), (260, 1), (2, 257), (256, 2)])
@pytest.mark.parametrize(
    ("batch", "nodes", "K", "team"), [(16, 5, 131, 1), (16, 403, 3, 3), (131, 98, 6, 2)]
)
def test_few_channels_and_many(batch, nodes, K, team, channels, dtype, threads):
    """The samples are separated on their way to the product, in short blocks and groups too."""
    threads(team)
    x = torch.randn(batch, nodes, channels[0], dtype=dtype, requires_grad=True)
    layout = planes.Layout.of(batch, nodes, min(channels), K, x.element_size())
    assert mixing._is_worth_separating(layout, max(channels), x.element_size())
    edge_index, layers = torch.randint(nodes, (2, 2 * nodes)), pair(*channels, K, dtype=dtype)
    tolerance = 1e-3 if dtype == torch.float else 1e-10
    assert_equal_layers(
        layers, x, torch.cat([edge_index, edge_index.flip(0)], 1), tolerance=tolerance
    )


def test_an_infinite_gradient_does_not_meet_the_padding_of_a_short_group(threads):
    threads(1)
    ids = torch.arange(249)
    edge_index, grad = torch.stack([ids, ids + 1]), torch.ones(67, 250, 2)
    grad[33, 249, 0] = torch.inf
    layer = FastChebConv(1, 2, K=2)
    layer(torch.ones(67, 250, 1), edge_index).backward(grad)
    assert layer.lins[0].weight.grad.tolist() == [[torch.inf], [67 * 250]]


@pytest.fixture
def directions(monkeypatch):
    """Which of the two sparse products ran."""
    kernel, seen = sparse_mixing._mix_sparse, set()
    monkeypatch.setattr(sparse_mixing, "_mix_sparse", lambda *a: (seen.add(a[-1]), kernel(*a)))
    return seen


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize(
    ("batch", "nodes", "channels", "K", "team"),
    [(11, 203, (32, 64), 25, 2), (41, 250, (7, 130), 19, 3), (1, 4001, (70, 83), 3, 1)],
)
def test_gradients_that_are_mostly_zeros(
    batch, nodes, channels, K, team, dtype, threads, directions
):
    threads(team)
    x = torch.randn(batch, nodes, channels[0], dtype=dtype, requires_grad=True)
    kept = torch.rand(batch, nodes, channels[1]) < 0.15
    kept[0, :100], kept[0, 100:200] = True, False
    edge_index = random_edges(nodes, nodes)[0]
    edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
    layers = pair(*channels, K, dtype=dtype)
    assert_same_function(
        *(layer(x, edge_index) * kept for layer in layers),
        *([x, *layer.parameters()] for layer in layers),
        tolerance=1e-4 if dtype == torch.float else 1e-10,
    )
    assert directions == {True, False}


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize(
    ("batch", "nodes", "words", "K"),
    [(1, 1101, 1433, 3), (29, 403, 131, 3), (3, 501, 701, 5), (1, 3001, 704, 2)],
)
def test_inputs_that_are_mostly_zeros(batch, nodes, words, K, dtype, directions):
    x = torch.randn(batch, nodes, words, dtype=dtype) * (torch.rand(batch, nodes, words) < 0.03)
    x[0, 1] = 1
    edge_index = random_edges(nodes, 3 * nodes)[0]
    layers = pair(words, 17, K, dtype=dtype)
    assert_same_function(
        *(layer(x, edge_index) for layer in layers),
        *(list(layer.parameters()) for layer in layers),
        tolerance=1e-4 if dtype == torch.float else 1e-10,
    )
    assert directions == {True, False}
    x[0, 2, -1] = torch.nan
    assert layers[0](x, edge_index)[0, 2].isnan().all()


@pytest.mark.parametrize("channels", [(8, 9), (9, 8)])
def test_a_batch_whose_basis_is_too_large_to_keep(channels):
    x = torch.randn(150, 200, channels[0], dtype=torch.double, requires_grad=channels[0] == 8)
    edge_index, weight = random_edges(200, 400)
    layers = pair(*channels, 12, "rw")
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
        layers[0](x, edge_index, weight)
    assert max(sizes) == x.numel()
    assert_equal_layers(layers, x, edge_index, weight)


@pytest.mark.parametrize("shape", [(9, 4), (1, 9, 4), (2, 3, 9, 4), (0, 9, 4)])
def test_leading_axes_and_strides(shape):
    x = torch.randn(shape[::-1], dtype=torch.double).permute(*reversed(range(len(shape))))
    edge_index = torch.randint(9, (30, 2)).T
    weight = torch.rand(60, dtype=torch.double)[::2]
    assert_equal_layers(pair(4, 5, 3), x.requires_grad_(), edge_index, weight)


@pytest.mark.parametrize("channels", [(2, 5), (3, 3), (5, 2)])
def test_frozen_weights(channels):
    layers = [layer.requires_grad_(False) for layer in pair(*channels, 4)]
    x, edges = (
        torch.randn(7, channels[0], dtype=torch.double, requires_grad=True),
        random_edges(7, 20),
    )
    assert_same_function(*(layer(x, *edges) for layer in layers), [x])


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("channels", [(3, 4), (3, 2)])
@pytest.mark.parametrize("lambda_max", [None, 2.5, [2.5, 4.0]])
def test_gradients_reach_the_graph(normalization, channels, lambda_max):
    batch = Batch.from_data_list([path(5), path(4)])
    x = torch.randn(2, 9, 3, dtype=torch.double, requires_grad=True)
    weight = (torch.rand(batch.num_edges, dtype=torch.double) + 0.1).requires_grad_()
    if lambda_max:
        lambda_max = torch.tensor(lambda_max, dtype=torch.double, requires_grad=True)
    layers = pair(*channels, 4, normalization)
    for _ in range(2):  # The second call finds the graph prepared.
        assert_equal_layers(layers, x, batch.edge_index, weight, batch.batch, lambda_max)
    with torch.no_grad():
        outs = [layer(x, batch.edge_index, weight, batch.batch, lambda_max) for layer in layers]
    torch.testing.assert_close(*outs)


@pytest.mark.parametrize("is_learned", [False, True])
def test_both_flows_on_one_graph(is_learned):
    x = torch.randn(8, 2, dtype=torch.double, requires_grad=True)
    edge_index, weight = random_edges(8, 60)
    weight.requires_grad_(is_learned)
    pairs = [pair(2, 3, 4, flow=flow) for flow in ("source_to_target", "target_to_source")]
    for layers in pairs:  # The first is still alive, so the second could be given its matrix.
        assert_equal_layers(layers, x, edge_index, weight, None, 2.5)


def test_one_seed_gives_both_layers_the_same_weights():
    states = []
    for layer in (ChebConv, FastChebConv):
        torch.manual_seed(1)
        states.append(layer(3, 4, K=3).state_dict())
    torch.testing.assert_close(*states)


def test_lazy_input_size():
    conv, graph, x = FastChebConv(-1, 4, K=3), path(5), torch.randn(5, 6)
    out, stock = conv(x, graph.edge_index), ChebConv(6, 4, K=3)
    stock.load_state_dict(conv.state_dict())
    torch.testing.assert_close(out, stock(x, graph.edge_index))


def polynomial_matrix(graph, order, normalization, lambda_max):
    nodes = graph.num_nodes
    conv = FastChebConv(1, 1, order + 1, normalization, bias=False).requires_grad_(False)
    for k, lin in enumerate(conv.lins):
        lin.weight.fill_(k == order)
    return conv(torch.eye(nodes)[..., None], graph.edge_index, lambda_max=lambda_max)[..., 0]


def test_worked_examples():
    # With lambda_max = 2 the layer's matrix is M = L - I, and T_2(L) = T_2(M) + 4 M + 2 I.
    first, second = (polynomial_matrix(path(3), order, None, 2.0) for order in (1, 2))
    assert (second + 4 * first + 2 * torch.eye(3)).tolist() == [
        [3, -6, 2],
        [-6, 11, -6],
        [2, -6, 3],
    ]
    assert torch.linalg.eigvalsh(polynomial_matrix(path(2), 1, "sym", 2.0)).tolist() == [-1, 1]
    edgeless = undirected([], num_nodes=2)
    assert torch.equal(polynomial_matrix(edgeless, 1, None, None), -torch.eye(2))


def test_no_nodes():
    out = FastChebConv(2, 3, K=3)(torch.empty(0, 2), torch.empty(2, 0, dtype=torch.long))
    assert out.shape == (0, 3)


def test_the_laplacian_is_prepared_once_for_all_layers(laplacian_builds):
    layers, (edge_index, weight) = [FastChebConv(1, 1, 3) for _ in range(2)], random_edges(6, 12)
    for layer in layers * 2:
        layer(torch.ones(6, 1), edge_index.clone(), weight.clone())
    assert len(laplacian_builds) == 1


@pytest.mark.parametrize("through", [lambda t: t, lambda t: t.data, lambda t: t.numpy()])
@pytest.mark.parametrize("edited", range(4))
def test_an_edit_in_place_is_never_missed(through, edited):
    fast, stock = pair(2, 2, 3)
    x, edge_index = torch.randn(6, 2, dtype=torch.double), path(6).edge_index
    weight, lambda_max = torch.rand(10).double(), torch.tensor([2.0, 3.0]).double()
    arguments = edge_index, weight, torch.tensor([0, 0, 0, 1, 1, 1]), lambda_max
    before = fast(x, *arguments)
    through(arguments[edited]).reshape(-1)[0] += 1
    assert not torch.allclose(fast(x, *arguments), before)
    torch.testing.assert_close(fast(x, *arguments), stock(x, *arguments))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.tensor([[0], [4]])}, "node id 4, but there are 4 nodes"),
        ({"edge_index": torch.tensor([[-1], [0]])}, "node id -1"),
        ({"edge_index": torch.zeros(3, 2, dtype=torch.long)}, r"shape \[2, num_edges\]"),
        ({"edge_index": torch.zeros(2, 2)}, "integer tensor"),
        ({"edge_weight": torch.ones(5)}, "each of the 6 edges"),
        ({"x": torch.ones(4, 3)}, r"\[..., num_nodes, 2\], got \[4, 3\]"),
        ({"x": torch.ones(4, 2).double()}, "float64, but the layer is torch.float32"),
        ({"edge_weight": torch.ones(6, device="meta")}, "weights are on meta"),
        ({"lambda_max": torch.ones(2)}, "'batch' must give"),
        ({"lambda_max": torch.ones(2), "batch": torch.arange(4)}, "names 4 graphs"),
    ],
)
def test_bad_input(change, message):
    arguments = {"x": torch.ones(4, 2), "edge_index": path(4).edge_index} | change
    with pytest.raises((ValueError, TypeError), match=message):
        FastChebConv(2, 2, K=3)(**arguments)


@pytest.mark.parametrize("change", [{"K": 0}, {"normalization": "left"}, {"aggr": "mean"}])
def test_bad_settings(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        FastChebConv(2, 2, **{"K": 3} | change)


def test_a_sum_over_millions_of_rows_keeps_its_precision():
    conv, x = FastChebConv(1, 2, K=2), torch.rand(40, 100_000, 1)
    ids = torch.arange(99_999)
    conv(x, torch.stack([ids, ids + 1])).backward(x.expand(-1, -1, 2))
    exact = x.double().square().sum().float().expand(2, 1)
    torch.testing.assert_close(conv.lins[0].weight.grad, exact, rtol=1e-4, atol=0)
