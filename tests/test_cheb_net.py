from pathlib import Path

import pytest
import torch
from helpers import assert_same_function, untidy_graph
from torch.nn.utils import prune
from torch_geometric.nn import ChebConv
from torch_geometric.utils import scatter

from pyg_cheb_coarsen import ChebNet, GraclusCoarsen, coarse_graph, to_tree_order
from pyg_cheb_coarsen.datasets.mnist import pixel_graph


def stock_forward(model, graph, x, pool_sizes):
    """The same network from ChebConv, a scatter and torch.nn, on the model's own parameters."""
    for conv, size in zip(model.convs, pool_sizes, strict=True):
        stock = ChebConv(conv.in_channels, conv.out_channels, len(conv.lins))
        stock.lins, stock.bias = conv.lins, conv.bias
        x = stock(x, graph.edge_index, graph.edge_weight).relu()
        if size:
            real = graph.real_mask.nonzero().view(-1)
            x = scatter(x[:, real], real // size, 1, graph.num_nodes // size, "max")
            graph = coarse_graph(graph, size.bit_length() - 1)
    x = x.flatten(1)
    for lin in model.lins[:-1]:
        x = lin(x).relu()
    return model.lins[-1](x)


@pytest.mark.parametrize("input_grad", [False, True])
@pytest.mark.parametrize(
    ("in_channels", "conv_channels", "pool_sizes", "hidden"),
    [
        (1, (32,), None, ()),
        (2, (19,), None, (7,)),
        (3, (5, 4), None, ()),
        (2, (6, 9), (4, 2), (8, 5)),
    ],
)
def test_equals_stock_blocks(in_channels, conv_channels, pool_sizes, hidden, input_grad):
    graph = untidy_graph(7, max_nodes=90)
    model = ChebNet(graph, in_channels, 3, conv_channels, 4, pool_sizes, hidden).double()
    for conv in model.convs:
        torch.nn.init.normal_(conv.bias)
    x = torch.randn(37, graph.num_nodes, in_channels, dtype=torch.double, requires_grad=input_grad)
    graph = GraclusCoarsen(3 if pool_sizes else 0)(graph)
    expected = stock_forward(
        model, graph, to_tree_order(x, graph), pool_sizes or [0] * len(conv_channels)
    )
    assert_same_function(model(x), expected, [*[x] * input_grad, *model.parameters()])


@pytest.mark.parametrize("levels", [1, 2])
def test_the_input_follows_the_graph_as_given(levels):
    graph, x, outs = pixel_graph(5), torch.randn(3, 25, 1), []
    coarsened = GraclusCoarsen(levels)(graph)
    for given, signals in ((graph, x), (coarsened, to_tree_order(x, coarsened))):
        torch.manual_seed(0)
        outs.append(ChebNet(given, 1, 2, pool_sizes=(4,))(signals))
    torch.testing.assert_close(*outs)


def test_dropout_is_for_training_only():
    model, x = (
        ChebNet(pixel_graph(4), 1, 2, hidden_channels=(50,), dropout=0.5),
        torch.ones(1, 16, 1),
    )
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
@pytest.mark.parametrize("filter", ["chebyshev", "polynomial", "fourier", "spline"])
def test_save_and_load(filter, dtype, tmp_path):
    model = ChebNet(pixel_graph(5), 2, 3, (4, 4), (5, 4), (2, 2), (6,), 0.5, filter, True).to(dtype)
    model.save(tmp_path / "model.pt")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["version"] == 1
    loaded, x = ChebNet.load(tmp_path / "model.pt"), torch.randn(3, 25, 2, dtype=dtype)
    assert not loaded.training
    assert torch.equal(loaded(x), model.eval()(x))
    assert all(parameter.requires_grad for parameter in loaded.parameters())


def test_damaged_and_foreign_files(tmp_path):
    file = tmp_path / "model.pt"
    ChebNet(pixel_graph(8), 1, 2).save(file)
    whole, content = file.read_bytes(), torch.load(file, weights_only=True)
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"damage" + whole[middle + 6 :]):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"model\.pt.*truncated or damaged"):
            ChebNet.load(file)
    for foreign, message in (
        (torch.ones(1), "not a"),
        (Path(), "not a"),
        (content | {"version": 2}, "Upgrade"),
    ):
        torch.save(foreign, file)
        with pytest.raises(ValueError, match=message):
            ChebNet.load(file)


def test_replaced_layers(tmp_path):
    model, x = ChebNet(pixel_graph(4), 1, 2), torch.randn(5, 16, 1)
    model.lins[0] = torch.nn.Linear(16 * 32, 5)
    model.save(tmp_path / "model.pt")
    assert torch.equal(ChebNet.load(tmp_path / "model.pt")(x), model(x))
    model.convs[0].bias = torch.nn.Parameter(torch.ones(1))
    torch.testing.assert_close(model(x), stock_forward(model, pixel_graph(4), x, [0]))
    model.lins[0] = torch.nn.Linear(32, 2)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(x)


def test_pruned_weights_keep_training(tmp_path):
    model, x = ChebNet(pixel_graph(4), 1, 2), torch.randn(5, 16, 1)
    for lin in (model.lins[0], model.convs[0].lins[1]):
        prune.l1_unstructured(lin, "weight", 0.5)
    for _ in range(2):
        expected = stock_forward(model, pixel_graph(4), x, [0])
        assert_same_function(model(x), expected, list(model.parameters()), tolerance=1e-5)
    with pytest.raises(ValueError, match="pruning"):
        model.save(tmp_path / "model.pt")


def test_bad_input():
    graph = pixel_graph(4)
    for call, message in (
        (lambda: ChebNet(graph, 1, 2, pool_sizes=(2, 2)), "one entry for each"),
        (lambda: ChebNet(graph, 1, 2, pool_sizes=(3,)), "power of two"),
        (lambda: ChebNet(graph, 1, 2, filter="wavelet"), "'filter' must be one of"),
        (lambda: ChebNet(graph, 1, 2)(torch.ones(2, 15, 1)), "15 rows.*16 nodes"),
        (lambda: ChebNet(graph, 1, 2)(torch.ones(2, 16)), r"num_nodes, 1\]"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
