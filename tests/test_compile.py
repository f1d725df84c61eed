"""The layers under torch.compile and torch.export."""

import pytest
import torch
from helpers import assert_same_function, leaf, nets, path
from torch_geometric.nn import ChebConv
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

from pyg_cheb_coarsen import ChebNet, FastChebConv
from pyg_cheb_coarsen.datasets.mnist import pixel_graph
from pyg_cheb_coarsen.graph.adjacency import Adjacency
from pyg_cheb_coarsen.kernels import ops, portable


@nets
def test_compile_makes_one_graph(settings):
    model = ChebNet(pixel_graph(5), 1, 3, **settings)
    compiled = torch.compile(model, fullgraph=True)
    for batch_size in (4, 7):
        x = torch.randn(batch_size, 25, 1)
        assert_same_function(compiled(x), model(x), list(model.parameters()), tolerance=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_tracing_is_refused_and_export_serves_instead():
    conv, edge_index = FastChebConv(2, 3, 3), path(6).edge_index
    with pytest.raises(RuntimeError, match=r"Use torch\.compile or torch\.export"):
        torch.jit.trace(conv, (torch.randn(6, 2), edge_index))
    exported = torch.export.export(conv, (torch.randn(6, 2), edge_index)).module()
    other = torch.randn(6, 2), torch.randint(6, edge_index.shape)
    torch.testing.assert_close(exported(*other), conv(*other))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_a_compiled_layer_keeps_its_laplacian_until_the_graph_changes(flow, laplacian_builds):
    torch.compiler.reset()
    conv = FastChebConv(2, 3, 4, None, flow=flow).double()
    stock = ChebConv(2, 3, 4, None, flow=flow).double()
    stock.load_state_dict(conv.state_dict())
    compiled, x = torch.compile(conv, fullgraph=True), leaf(3, 150, 2)
    edge_index, weight = torch.randint(150, (2, 400)), torch.rand(400).double()
    graph = edge_index, weight, torch.arange(150) // 75, torch.tensor([9.0, 11.0]).double()

    def count_builds():
        laplacian_builds.clear()
        assert_same_function(compiled(x, *graph), stock(x, *graph), [x])
        return len(laplacian_builds)

    assert [count_builds(), count_builds()] == [1, 0]
    for edited in (edge_index, weight, graph[2]):
        edited.numpy()[..., :20] = 1
        assert [count_builds(), count_builds()] == [1, 0]
    edge_index[0, 0] = 150
    with pytest.raises(ValueError, match="holds the node id 150"):
        compiled(x, *graph)


def test_compile_takes_graphs_of_changing_size_with_and_without_weights():
    torch.compiler.reset()
    conv = FastChebConv(3, 4, 3).double()
    compiled = torch.compile(conv, fullgraph=True)
    for nodes, edges, is_weighted in (20, 50, False), (30, 70, False), (30, 70, True):
        x, weight = leaf(nodes, 3), torch.rand(edges).double() if is_weighted else None
        graph = torch.randint(nodes, (2, edges)), weight
        assert_same_function(compiled(x, *graph), conv(x, *graph), [x])


def test_compiled_layers_of_two_kinds_both_keep_their_laplacian(laplacian_builds):
    first, second = FastChebConv(2, 2, 3), FastChebConv(2, 2, 3, "rw")
    both = torch.compile(lambda x, e: second(first(x, e), e), fullgraph=True, backend="aot_eager")
    edge_index = torch.randint(40, (2, 90), dtype=torch.int32)
    for _ in range(3):
        both(torch.randn(40, 2), edge_index)
    assert len(laplacian_builds) == 2


@pytest.mark.parametrize("as_sparse", [to_torch_csr_tensor, to_torch_coo_tensor])
def test_compile_takes_a_sparse_adjacency(as_sparse):
    torch.compiler.reset()
    conv, x, edge_index = FastChebConv(3, 5, 3).double(), leaf(9, 3), path(9).edge_index
    out = torch.compile(conv, backend="aot_eager")(x, as_sparse(edge_index))
    assert_same_function(out, conv(x, edge_index), [x])
    torch.compiler.reset()  # Or it would go on skipping the layer's code.


def test_an_exported_layer_gives_weights_a_gradient_that_they_did_not_need_at_first():
    conv, x, edge_index = FastChebConv(2, 3, 3).double(), leaf(6, 2), path(6).edge_index
    weight = torch.rand(10).double() + 0.5
    exported = torch.export.export(conv, (x, edge_index, weight), strict=False).module()
    weight.requires_grad_()
    assert_same_function(exported(x, edge_index, weight), conv(x, edge_index, weight), [x, weight])


def test_compile_takes_learned_edges():
    conv, edge_index, x = FastChebConv(3, 2, 3).double(), path(9).edge_index, leaf(2, 9, 3)
    weight = (torch.rand(16).double() + 0.5).requires_grad_()
    both = [layer(x, edge_index, weight) for layer in (torch.compile(conv, fullgraph=True), conv)]
    assert_same_function(*both, [x, weight, *conv.parameters()])


def test_compile_takes_a_spectral_model():
    model, x = ChebNet(pixel_graph(9), 16, 3, (8,), filter="spline"), torch.randn(60, 81, 16)
    compiled = torch.compile(model, fullgraph=True)
    assert_same_function(compiled(x), model(x), list(model.parameters()), tolerance=1e-4)


@pytest.mark.parametrize("channels", [(2, 3), (3, 2)])
def test_the_portable_filter_makes_one_graph(channels):
    """It is what a GPU runs."""
    x, weight = leaf(2, 9, channels[0]), leaf(4, *channels[::-1])
    matrix = FastChebConv(*channels, 4).laplacian(x, Adjacency(torch.randint(9, (2, 30))))
    compiled = torch.compile(portable.conv, fullgraph=True, backend="aot_eager")
    both = [function(x, weight, None, matrix, True) for function in (compiled, ops.conv)]
    assert_same_function(*both, [x, weight])
