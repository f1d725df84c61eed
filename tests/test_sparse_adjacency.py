"""Every form of adjacency gives the results of `edge_index`."""

import pytest
import torch
import torch_geometric.transforms as T
from helpers import assert_same_function, dense_adjacency, untidy_graph
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch
from torch_geometric.typing import WITH_TORCH_SPARSE
from torch_geometric.utils import coalesce

from pyg_cheb_coarsen import ChebNet, FastChebConv, GraclusCoarsen, PermutedMaxPool

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
needs_extra = pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs torch-sparse")
layouts = pytest.mark.parametrize(
    "layout", [torch.sparse_coo, torch.sparse_csr, pytest.param(None, marks=needs_extra)]
)


def tidy_directed(seed):
    graph = untidy_graph(seed)
    graph.edge_index, graph.edge_weight = coalesce(graph.edge_index, graph.edge_weight + 1)
    graph.edge_attr = torch.randn(graph.num_edges, 2)
    return graph


@layouts
@pytest.mark.parametrize("seed", range(2, 8))
def test_transform_pool_and_layer(layout, seed):
    graph = tidy_directed(seed)
    to_sparse, coarsen, pool = (
        T.ToSparseTensor(layout=layout),
        GraclusCoarsen(2),
        PermutedMaxPool(2),
    )
    plain, sparse = coarsen(graph), coarsen(to_sparse(graph))
    conv = FastChebConv(3, 3, K=3).double()
    for _ in range(2):
        assert type(sparse.adj_t) is type(to_sparse(graph).adj_t)
        assert "edge_index" not in sparse
        torch.testing.assert_close(sparse.adj_t.to_dense().T, dense_adjacency(plain))
        torch.testing.assert_close(sparse.edge_attr, plain.sort(sort_by_row=False).edge_attr)
        x = torch.randn(plain.num_nodes, 3, dtype=torch.double, requires_grad=True)
        assert_same_function(
            conv(x, sparse.adj_t), conv(x, plain.edge_index, plain.edge_weight), [x]
        )
        (expected, plain), (out, sparse) = pool(x, plain), pool(x, sparse)
        assert torch.equal(out, expected)


@layouts
def test_a_batch_and_a_model(layout):
    graphs, to_sparse = [tidy_directed(seed) for seed in (2, 3)], T.ToSparseTensor(layout=layout)
    plain = Batch.from_data_list([GraclusCoarsen(1)(graph) for graph in graphs])
    sparse = Batch.from_data_list([GraclusCoarsen(1)(to_sparse(graph)) for graph in graphs])
    expected, coarse = (PermutedMaxPool(2)(batch.x, batch)[1] for batch in (plain, sparse))
    torch.testing.assert_close(coarse.adj_t.to_dense().T, dense_adjacency(expected))
    outs = []
    for graph in (graphs[0], to_sparse(graphs[0])):
        torch.manual_seed(0)
        outs.append(ChebNet(graph, 3, 2, (4, 4), pool_sizes=(2, 2)).double()(graph.x))
    torch.testing.assert_close(*outs)


def test_gradients_reach_sparse_values():
    graph, conv = tidy_directed(3), FastChebConv(3, 2, K=3, normalization=None).double()
    weight, size = graph.edge_weight.requires_grad_(), (graph.num_nodes,) * 2
    adj_t = torch.sparse_coo_tensor(graph.edge_index.flip(0), weight, size)
    assert_same_function(conv(graph.x, adj_t), conv(graph.x, graph.edge_index, weight), [weight])
    with pytest.raises(ValueError, match="sparse adjacency has size"):
        conv(graph.x[:-1], adj_t)


@pytest.mark.parametrize("convert", [lambda e: EdgeIndex(e, sort_order="row"), torch.Tensor.int])
def test_other_kinds_of_edge_index(convert):
    graph, conv = tidy_directed(3), FastChebConv(3, 2, K=3).double()
    other = graph.clone()
    other.edge_index = convert(graph.edge_index)
    results = []
    for g in map(GraclusCoarsen(1), (graph, other)):
        out, coarse = PermutedMaxPool(2)(conv(g.x, g.edge_index, g.edge_weight), g)
        results.append((out, coarse.edge_index))
    torch.testing.assert_close(*results)
    assert (type(g.edge_index), g.edge_index.dtype) == (
        type(other.edge_index),
        other.edge_index.dtype,
    )
