import copy
import pickle

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from helpers import dense_adjacency, path, undirected, untidy_graph
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.nn import ChebConv
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_cheb_coarsen import GraclusCoarsen, coarse_graph, from_tree_order, to_tree_order
from pyg_cheb_coarsen.transforms import graclus_coarsen


def reference_perm(graph, levels, seed=None):
    """The rule of the paper on dense matrices, with each tree as a list of its leaves."""
    weights = dense_adjacency(graph).fill_diagonal_(0).numpy()
    weights, trees = weights + weights.T, [[node] for node in range(graph.num_nodes)]
    for level in range(levels):
        degrees, free, clusters = weights.sum(1), set(range(len(trees))), []
        order = sorted(free, key=lambda node: (degrees[node], node))
        if level == 0 and seed is not None:
            order = np.random.default_rng(seed).permutation(len(trees))
        for i in order:
            if i in free:
                free.remove(i)
                scores = {
                    j: weights[i, j] * (1 / degrees[i] + 1 / degrees[j])
                    for j in sorted(free)
                    if weights[i, j]
                }
                clusters.append([i, max(scores, key=scores.get)] if scores else [i])
                free -= set(clusters[-1])
        members = np.zeros((len(trees), len(clusters)))
        for index, cluster in enumerate(clusters):
            members[cluster, index] = 1
        weights = members.T @ weights @ members
        trees = [trees[c[0]] + (trees[c[1]] if c[1:] else [-1] * 2**level) for c in clusters]
    return [leaf for tree in trees for leaf in tree]


def pairs(graph):
    return {frozenset(pair) - {-1} for pair in graph.perm.view(-1, 2).tolist()}


@pytest.mark.parametrize("seed", range(100))
def test_untidy_graphs(seed):
    graph, levels = untidy_graph(seed), seed % 7 % 5
    before, order_seed = graph.clone(), None if seed % 3 else seed
    out = GraclusCoarsen(levels, order_seed)(graph)
    assert out.perm.tolist() == reference_perm(graph, levels, order_seed)
    assert torch.equal(out.perm[out.edge_index], graph.edge_index)
    assert torch.equal(out.x[out.real_mask], graph.x[out.perm[out.real_mask]])
    assert not out.x[~out.real_mask].any()
    assert (out.num_nodes, out.num_levels.tolist()) == (len(out.perm), [levels])
    torch.testing.assert_close(graph.to_dict(), before.to_dict(), rtol=0, atol=0)
    if graph.num_nodes:
        conv = ChebConv(3, 2, K=4).double()
        padded = conv(out.x, out.edge_index, out.edge_weight)
        expected = conv(graph.x, graph.edge_index, graph.edge_weight)
        torch.testing.assert_close(from_tree_order(padded, out), expected)


@pytest.mark.parametrize("seed", range(30))
def test_sorted_graphs_that_are_undirected_or_nearly(seed):
    graph = untidy_graph(seed)
    edges = remove_self_loops(graph.edge_index, graph.edge_weight + 1)
    graph.edge_index, graph.edge_weight = to_undirected(*edges, graph.num_nodes)
    graph.edge_weight[: seed % 2] += 8
    assert GraclusCoarsen(3)(graph).perm.tolist() == reference_perm(graph, 3)


@pytest.mark.parametrize("seed", range(50))
def test_compact_adds_less_than_one_tree(seed):
    graph, levels = untidy_graph(seed, max_nodes=80), 1 + seed % 4
    out = GraclusCoarsen(levels, compact=True)(graph)
    assert sorted(out.perm[out.real_mask].tolist()) == list(range(graph.num_nodes))
    assert out.num_nodes == -(-graph.num_nodes // 2**levels) * 2**levels


def test_compact_keeps_the_matching_and_prefers_common_neighbours():
    stars = undirected([(leaf % 2, leaf) for leaf in range(2, 8)])
    assert pairs(GraclusCoarsen(1, compact=True)(stars)) == set(
        map(frozenset, [(0, 2), (1, 3), (4, 6), (5, 7)])
    )
    star = undirected([(0, leaf) for leaf in range(1, 20_001)])
    assert GraclusCoarsen(4, compact=True)(star).num_nodes == 20_016


def test_small_cases():
    coarsen = GraclusCoarsen(1)
    assert coarsen(undirected([(0, 1)], num_nodes=3)).perm.tolist() == [2, -1, 0, 1]
    assert coarsen(Data(num_nodes=2)).perm.tolist() == [0, -1, 1, -1]
    assert coarsen(undirected([(0, 2), (1, 3)], [1, 5])).perm.tolist() == [0, 2, 1, 3]
    arc = coarsen(Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2))
    assert (arc.perm.tolist(), arc.edge_index.tolist()) == ([0, 1], [[0], [1]])


def test_the_sizes_of_the_papers_figure_2():
    graph = undirected([(0, 1), (1, 2), (3, 4), (4, 5), (6, 7)])
    levels = [coarse_graph(GraclusCoarsen(2)(graph), level) for level in range(3)]
    assert [int(level.real_mask.sum()) for level in levels] == [8, 5, 3]
    assert [level.num_nodes for level in levels] == [12, 6, 3]


def test_a_seed_repeats_and_leaves_global_generators_alone():
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, again, other = (GraclusCoarsen(2, seed)(path(40)).perm.tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), states[0])
    assert np.array_equal(np.random.get_state()[1], states[1])


def test_every_kind_of_attribute():
    graph = undirected(
        [(0, 1), (1, 2)],
        [2, 1],
        x=torch.tensor([[1.0], [2.0], [3.0]]).to_sparse(),
        y=torch.tensor([5, 6, 7], dtype=torch.uint8),
        train_mask=torch.ones(3, dtype=torch.bool),
        names=["a", "b", "c"],
        depth=np.array([1.0, 2.0, 3.0]),
        edge_attr=torch.randn(4, 2),
        face=np.array([[0], [1], [2]]),
        adj=torch.arange(9).view(3, 3),
        edge_label_index=torch.tensor([[2, 2, 0], [0, 1, 1]]),
        edge_label=torch.tensor([1, 0, 1]),
        root_index=2,
        title="abc",
    )
    out = GraclusCoarsen(1)(graph)
    assert out.perm.tolist() == [2, 1, 0, -1]
    assert out.x.to_dense().view(-1).tolist() == out.depth.tolist() == [3, 2, 1, 0]
    assert out.y.tolist() == [7, 6, 5, -100]
    assert out.train_mask.tolist() == [True, True, True, False]
    assert out.adj[0].tolist() == [8, 7, 6, 0]
    assert out.names == ["c", "b", "a", None]
    assert out.face.tolist() == [[2], [1], [0]]
    assert out.edge_label_index.tolist() == [[0, 0, 2], [2, 1, 1]]
    assert (out.root_index, out.title) == (0, "abc")
    assert out.edge_attr is graph.edge_attr
    assert out.edge_label is graph.edge_label


def test_ties_between_lengths():
    values = torch.tensor([1.0, 2.0, 3.0])
    graph = Data(
        edge_index=torch.tensor([[0, 0, 1], [1, 1, 2]]), pos=values, edge_flow=values, score=values
    )
    with pytest.raises(ValueError, match=r"'score'.*node_attrs=\['score'\]"):
        GraclusCoarsen(1)(graph)
    out = GraclusCoarsen(1, node_attrs=["score"])(graph)
    assert out.score.tolist() == out.pos.tolist() == [3, 2, 1, 0]
    assert out.edge_flow is values
    assert GraclusCoarsen(1, node_attrs=[])(graph).score is values
    assert GraclusCoarsen(1)(Data(x=torch.ones(1, 2), y=torch.tensor([4]))).y.tolist() == [4]
    assert GraclusCoarsen(1, graph_attrs=["y"])(path(3, y=values)).y is values


def test_a_batch_of_signals():
    x, y = torch.randn(5, 3, 2), torch.arange(5)
    out = GraclusCoarsen(1)(path(3, x=x, y=y))
    assert torch.equal(out.x, to_tree_order(x, out))
    assert torch.equal(out.x[:, :3], x)
    assert out.y is y


def test_another_weight_is_matched_on_and_summed():
    graph = undirected([(0, 1), (1, 2), (2, 3), (3, 0)], [9, 1, 9, 1])
    graph.affinity = torch.tensor([2.0, 7, 2, 7] * 2)
    out = GraclusCoarsen(1, weight="affinity")(graph)
    assert pairs(out) == {frozenset((0, 3)), frozenset((1, 2))}
    assert out.edge_weight is graph.edge_weight
    assert coarse_graph(Batch.from_data_list([out, out]), 1).edge_weight.tolist() == [4] * 4


@pytest.mark.parametrize("seed", range(2, 10))
def test_a_second_coarsening_starts_from_the_original(seed):
    graph = untidy_graph(seed)
    graph.y = torch.arange(graph.num_nodes)
    twice = GraclusCoarsen(3)(GraclusCoarsen(2, seed=1)(graph))
    torch.testing.assert_close(twice.to_dict(), GraclusCoarsen(3)(graph).to_dict())


def test_a_coarse_graph_can_be_coarsened_further():
    out = GraclusCoarsen(2)(coarse_graph(GraclusCoarsen(2)(path(9)), 1))
    assert sorted(out.perm[out.real_mask].tolist()) == [0, 1, 2, 3, 4]
    assert coarse_graph(out, 2).cluster_size.sum() == 9


def test_a_shared_graph_is_matched_once_and_never_stale(monkeypatch):
    calls, positions = [], graclus_coarsen.tree_positions
    monkeypatch.setattr(
        graclus_coarsen, "tree_positions", lambda *a: calls.append(1) or positions(*a)
    )
    coarsen, graph = GraclusCoarsen(1), undirected([(0, 1), (1, 2), (2, 3), (3, 0)], [8, 1, 8, 1])
    first = coarsen(graph)
    assert coarsen(copy.deepcopy(graph)).edge_index is first.edge_index
    assert len(calls) == 1
    first.edge_index.zero_(), first.perm.zero_()
    again = coarsen(graph)
    assert torch.equal(again.perm[again.edge_index], graph.edge_index)
    graph.edge_weight.data.copy_(9 - graph.edge_weight)
    assert pairs(coarsen(graph)) == {frozenset((0, 3)), frozenset((1, 2))}


def test_stock_transforms_and_storage(tmp_path):
    faces = torch.tensor([[0, 1, 2], [1, 2, 3], [2, 3, 4]]).T
    meshes = [Data(pos=torch.randn(nodes, 3), face=faces) for nodes in (5, 7)]
    steps = [T.FaceToEdge(remove_faces=False), T.Cartesian(), GraclusCoarsen(2)]
    graphs = list(map(pickle.loads(pickle.dumps(T.Compose(steps))), meshes))
    InMemoryDataset.save(graphs, str(tmp_path / "data.pt"))
    dataset = InMemoryDataset()
    dataset.load(str(tmp_path / "data.pt"))
    unbatched = Batch.from_data_list(list(dataset)).to_data_list()
    for mesh, graph, restored in zip(meshes, graphs, unbatched, strict=True):
        torch.testing.assert_close(restored.to_dict(), graph.to_dict())
        assert torch.equal(restored.pos[restored.face], mesh.pos[faces])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        *[
            (undirected([(0, 1), (1, 2)], [1, bad]), rf"edge 1 \(1 -> 2\) is {bad}")
            for bad in (-2, float("nan"), float("inf"))
        ],
        (Data(edge_index=path(3).edge_index, edge_weight=torch.ones(3)), "each of the 4 edges"),
        (Data(edge_index=path(3).edge_index, num_nodes=2), "node id 2, but there are 2 nodes"),
        (path(4, x=torch.ones(5, 1)), "5 rows, but the graph has 4 nodes"),
        (path(4, sample_index=torch.tensor([9])), "graph_attrs"),
        (path(4, x=torch.ones(4, 4, 1)), "axis 0 or 1"),
        (path(4, perm=torch.arange(4)), "overwrite 'perm'"),
        (Batch.from_data_list([path(3)]), "before batching"),
        (HeteroData(), "to_homogeneous"),
        (Data(pos=torch.ones(3, 3), face=torch.tensor([[0], [1], [2]])), "FaceToEdge"),
        (T.AddSelfLoops()(GraclusCoarsen(1)(path(3))), "touches a fake node"),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GraclusCoarsen(1)(graph)


def test_bad_settings_and_limits():
    for levels in (-1, 1.5, 25):
        with pytest.raises(ValueError, match="'levels'"):
            GraclusCoarsen(levels)
    with pytest.raises(ValueError, match="no edge attribute 'affinity'"):
        GraclusCoarsen(1, weight="affinity")(path(3))
    with pytest.raises(ValueError, match=r"limit is 200,000,000.*compact=True"):
        GraclusCoarsen(24)(Data(num_nodes=1000))
