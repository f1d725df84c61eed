"""Coarse graphs, pools, and moves between node orders."""

import pytest
import torch
from helpers import assert_same_function, dense_adjacency, path, undirected, untidy_graph
from torch_geometric.data import Batch
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import scatter

from pyg_cheb_coarsen import (
    GraclusCoarsen,
    PermutedAvgPool,
    PermutedMaxPool,
    PermutedUnpool,
    coarse_graph,
    drop_fake,
    from_tree_order,
    to_tree_order,
)
from pyg_cheb_coarsen.kernels.cpu import windows

POOLS = {"max": PermutedMaxPool, "mean": PermutedAvgPool}


def coarsened(seed, levels=3):
    graph = untidy_graph(seed)
    graph.pos, graph.y = torch.randn(graph.num_nodes, 2), torch.tensor([seed])
    graph.edge_attr = torch.randn(graph.num_edges, 2)
    return GraclusCoarsen(levels)(graph)


@pytest.mark.parametrize("seed", range(40))
def test_a_coarse_graph_is_the_projected_adjacency(seed):
    graph, level = coarsened(seed), 1 + seed % 3
    coarse = coarse_graph(graph, level)
    members = torch.eye(coarse.num_nodes).repeat_interleave(2**level, dim=0).double()
    expected = (members.T @ dense_adjacency(graph) @ members).fill_diagonal_(0)
    torch.testing.assert_close(dense_adjacency(coarse), expected)
    assert coarse.edge_index.unique(dim=1).shape == coarse.edge_index.shape
    sizes = members.T @ graph.real_mask.double()
    assert coarse.cluster_size.tolist() == sizes.tolist()
    torch.testing.assert_close(coarse.pos * sizes[:, None].float(), members.T.float() @ graph.pos)
    for edge, attribute in zip(coarse.edge_index.T, coarse.edge_attr, strict=True):
        merged = (edge == (graph.edge_index >> level).T).all(dim=1)
        torch.testing.assert_close(attribute, graph.edge_attr[merged].mean(0))
    assert (coarse.y.tolist(), coarse.num_levels.tolist()) == ([seed], [3 - level])


@pytest.mark.parametrize("reduce", POOLS)
@pytest.mark.parametrize("seed", range(1, 10))
def test_pools_equal_a_scatter_of_the_real_nodes(seed, reduce):
    graph = coarsened(seed)
    x = torch.randn(2, graph.num_nodes, 3 * seed, dtype=torch.double, requires_grad=True)
    real = graph.real_mask.nonzero().view(-1)
    expected = scatter(x[:, real], real >> 2, 1, graph.num_nodes >> 2, reduce)
    out, coarse = POOLS[reduce](4)(x, graph)
    half = POOLS[reduce](2)
    twice, coarse_again = half(*half(x, graph))
    torch.testing.assert_close(twice, out)
    for key in ("edge_index", "edge_weight", "pos", "cluster_size", "y"):
        torch.testing.assert_close(coarse_again[key], coarse[key])
    assert_same_function(out, expected, [x])


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize(("channels", "team"), [(2, 2), (3, 3), (16, 1), (37, 3)])
def test_averaging_and_unpooling_a_large_batch(channels, team, dtype, threads, monkeypatch):
    threads(team)
    calls, kernel = [], windows.apply
    monkeypatch.setattr(windows, "apply", lambda *a: calls.append(a[-1]) or kernel(*a))
    graph, tolerance = coarsened(channels), 1e-5 if dtype == torch.float else 1e-12
    nodes, real = graph.num_nodes, graph.real_mask.nonzero().view(-1)
    x = torch.randn(2**18 // (nodes * channels) + 1, nodes, channels, dtype=dtype)
    x = x.masked_fill(~graph.real_mask[:, None], torch.nan).requires_grad_()
    means = PermutedAvgPool(4)(x, graph)[0]
    expected = scatter(x[:, real], real >> 2, 1, nodes >> 2, "mean")
    assert_same_function(means, expected, [x], tolerance=tolerance)
    coarse = means.detach().requires_grad_()
    expected = torch.zeros_like(x).index_copy(1, real, coarse[:, real >> 2])
    assert_same_function(PermutedUnpool(4)(coarse, graph), expected, [coarse], tolerance=tolerance)
    assert calls == [True, False, False, True]


def test_averaging_and_unpooling_take_a_stack_of_gradients():
    graph = coarsened(3)
    x = torch.randn(graph.num_nodes, 2**18 // graph.num_nodes + 1).requires_grad_()
    out = PermutedUnpool(4)(PermutedAvgPool(4)(x, graph)[0], graph)
    stack = torch.randn(2, *out.shape)

    def backward(grad, **options):
        return torch.autograd.grad(out, x, grad, retain_graph=True, **options)[0]

    expected = torch.stack([backward(grad) for grad in stack])
    torch.testing.assert_close(backward(stack, is_grads_batched=True), expected)
    torch.testing.assert_close(torch.vmap(backward)(stack), expected)


@pytest.mark.parametrize("dtype", [torch.float, torch.half])
@pytest.mark.parametrize("pool", POOLS.values())
def test_fake_nodes_never_count(pool, dtype):
    graph = GraclusCoarsen(2)(undirected([], num_nodes=1))
    for value, fake in ((-0.5, 1), (-0.5, torch.nan), (-torch.inf, 1), (torch.nan, 1)):
        out, _ = pool(2)(torch.tensor([[value], [fake], [fake], [fake]], dtype=dtype), graph)
        torch.testing.assert_close(out, torch.tensor([[value], [0]], dtype=dtype), equal_nan=True)


@pytest.mark.parametrize("pool", POOLS.values())
@pytest.mark.parametrize("first_seed", [0, 5, 10])
def test_a_batch_equals_its_graphs(pool, first_seed):
    graphs = [coarsened(seed) for seed in range(first_seed, first_seed + 5)]
    batch = Batch.from_data_list(graphs)
    out, coarse = pool(4)(batch.x, batch)
    alone = [pool(4)(graph.x, graph) for graph in graphs]
    torch.testing.assert_close(out, torch.cat([x for x, _ in alone]))
    expected = Batch.from_data_list([graph for _, graph in alone])
    assert set(coarse.keys()) == set(expected.keys())
    torch.testing.assert_close(dict(coarse), dict(expected))
    assert isinstance(coarse, Batch)
    assert coarse.num_graphs == 5
    originals = torch.cat([untidy_graph(seed).x for seed in range(first_seed, first_seed + 5)])
    assert torch.equal(from_tree_order(batch.x, batch), originals)
    assert torch.equal(to_tree_order(originals, batch), batch.x)


def test_a_path_and_a_triangle():
    graphs = [path(3), undirected([(0, 1), (1, 2), (2, 0)])]
    batch = Batch.from_data_list([GraclusCoarsen(1)(graph) for graph in graphs])
    x = to_tree_order(-torch.arange(1.0, 7).view(6, 1), batch)
    out, coarse = PermutedMaxPool(2)(x, batch)
    assert out.view(-1).tolist() == [-1, -3, -4, -6]
    assert coarse.edge_weight.tolist() == [1, 1, 2, 2]
    assert global_mean_pool(*drop_fake(x, batch)).view(-1).tolist() == [-2, -5]


def test_weights_are_carried_through_two_pools():
    graph = GraclusCoarsen(2)(undirected([(0, 1), (1, 2), (2, 3)], [5, 2, 5]))
    x, middle = PermutedMaxPool(2)(to_tree_order(torch.arange(4.0).view(4, 1), graph), graph)
    assert (x.tolist(), middle.edge_weight.tolist()) == ([[1], [3]], [2, 2])
    x, top = PermutedMaxPool(2)(x, middle)
    assert (x.tolist(), top.num_edges) == ([[3]], 0)


def test_unpool_restores_the_fine_shape():
    graph = GraclusCoarsen(1)(path(3, x=torch.tensor([[1.0], [2], [3]], requires_grad=True)))
    out = PermutedUnpool(2)(PermutedMaxPool(2)(graph.x, graph)[0], graph)
    assert out.view(-1).tolist() == [2, 2, 3, 0]
    assert torch.autograd.grad(out.sum(), graph.x)[0].view(-1).tolist() == [0, 2, 1, 0]


def test_only_graph_level_attributes_reach_a_coarse_graph():
    graph = GraclusCoarsen(2)(path(5, y=torch.arange(5), u=torch.ones(2), lambda_max=1.5, tag="a"))
    assert coarse_graph(graph, 0) is graph
    for coarse in (coarse_graph(graph, 2), coarse_graph(coarse_graph(graph, 1), 1)):
        assert {"y", "u", "lambda_max", "tag", "perm"} & set(coarse.keys()) == {"u", "tag"}
    graph.x, graph.y = torch.ones(8, 8, 1), torch.arange(8)  # As many signals as nodes.
    assert coarse_graph(coarse_graph(graph, 1), 1).y is graph.y


def test_graph_level_attributes_of_a_misleading_length_are_kept():
    graph = path(7, y=torch.arange(8.0), u=torch.ones(12), sample_index=torch.tensor([30]))
    graph = GraclusCoarsen(2, graph_attrs=["u", "sample_index"])(graph)
    for fine in (graph, Batch.from_data_list([graph, graph])):
        assert {"y", "u", "sample_index"} <= set(coarse_graph(coarse_graph(fine, 1), 1).keys())


def test_a_shared_level_is_derived_once_and_never_stale():
    graph, pool = (
        GraclusCoarsen(1)(undirected([(0, 1), (1, 2), (2, 3)], [5, 2, 5])),
        PermutedMaxPool(2),
    )

    def weights():
        return pool(torch.ones(4, 1), graph)[1].edge_weight

    assert weights() is weights()
    weights().zero_()
    assert weights().tolist() == [2, 2]
    graph.edge_weight.data *= 2
    assert weights().tolist() == [4, 4]
    graph.edge_weight.requires_grad_()
    assert torch.autograd.grad(weights().sum(), graph.edge_weight)[0].tolist() == [0, 1, 0] * 2


def test_bad_input():
    graph, x = GraclusCoarsen(1)(path(4)), torch.ones(4, 1)
    for call, message in (
        (lambda: PermutedMaxPool(3), "power of two"),
        (lambda: PermutedAvgPool(4)(x, graph), "takes 2 level.*has 1 left"),
        (lambda: PermutedMaxPool(2)(x, path(4)), "never coarsened"),
        (lambda: PermutedMaxPool(2)(torch.ones(5, 1), graph), "5 rows.*4 nodes"),
        (lambda: PermutedUnpool(2)(x, graph), "4 rows.*2 clusters"),
        (lambda: to_tree_order(torch.ones(5, 1), graph), "5 rows.*4 real nodes"),
        (lambda: from_tree_order(x[:2], coarse_graph(graph, 1)), "no original node order"),
        (lambda: drop_fake(torch.ones(4), graph), "no channel axis"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
