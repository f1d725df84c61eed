"""The compiled layers behave as torch's own do."""

import copy
import gc
import itertools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import assert_same_function, leaf, nets, pair, path, run_python
from numba import TypingError
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.utils.data import DataLoader
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import ChebNet, FastChebConv
from pyg_cheb_coarsen.datasets.mnist import pixel_graph
from pyg_cheb_coarsen.graph.adjacency import Adjacency
from pyg_cheb_coarsen.kernels import ops, portable
from pyg_cheb_coarsen.kernels.cpu import buffers, dense, team
from pyg_cheb_coarsen.kernels.ops.bridge import basis_shape


def directed_matrix(nodes):
    adjacency = Adjacency(torch.randint(nodes, (2, 3 * nodes)))
    return FastChebConv(1, 1, 2, "rw").laplacian(leaf(nodes, 1), adjacency)


def both_readouts(x, filters, bias, weight, matrix, chebyshev):
    features = portable.conv(x, filters, bias, matrix, chebyshev).relu().flatten(1)
    return ops.readout(x, filters, bias, weight, matrix, chebyshev), features @ weight.T


def test_opcheck():
    library, matrix, real = torch.ops.pyg_cheb_coarsen, directed_matrix(8), torch.rand(8) > 0.3
    x, kept = leaf(3, 8, 2), basis_shape(leaf(3, 8, 2), 4)
    learned = matrix._replace(values=matrix.values.clone().requires_grad_())
    for operator, *arguments in (
        (library.conv, x, leaf(4, 5, 2), leaf(5), *learned, True, [0]),
        (library.conv, leaf(3, 8, 5).detach(), leaf(4, 2, 5), None, *learned, False, [0]),
        (library.conv, x, leaf(4, 5, 2), leaf(5), *matrix, True, kept),
        (library.conv, leaf(3, 8, 5), leaf(4, 2, 5), None, *matrix, False, [0]),
        (library.conv_backward, leaf(3, 8, 5), x, leaf(4, 5, 2), None, *matrix, True, True, True),
        (library.readout, x, leaf(4, 3, 2), leaf(3), leaf(2, 24), *matrix, True, kept),
        (library.dense, leaf(3, 1024), leaf(5, 1024)),
        (library.dense, leaf(4, 8), leaf(5, 8)),
        (library.product, leaf(4, 8), leaf(4, 5), True),
        (library.product, leaf(3, 8), leaf(3, 5), True),
        (library.product, leaf(3, 8), leaf(3, 1024), True),
        (library.gate, leaf(4, 3), None),
        (library.gate, leaf(4, 3), leaf(4, 3).detach()),
        (library.swap, leaf(4, 3, 2)),
        (library.batched_product, leaf(2, 4, 3), leaf(2, 3, 5)),
        (library.max_pool, leaf(2, 8, 3), real, 2, True),
        (
            library.laplacian,
            path(5).edge_index,
            None,
            6,
            torch.float,
            "sym",
            True,
            None,
            None,
            True,
        ),
        (library.windows, leaf(2, 8, 3), real.view(4, 2).double(), True),
        (library.windows, leaf(2, 4, 3), real.view(4, 2).double(), False),
        (library.csr_pattern, path(5).edge_index, 5),
    ):
        assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("orders", [1, 4])
@pytest.mark.parametrize("chebyshev", [True, False])
@pytest.mark.parametrize("channels", [(3, 9), (9, 3)])
def test_the_gradient_of_the_matrix_equals_the_portable_one(channels, chebyshev, orders):
    matrix = directed_matrix(8200)  # So large that its rows are stored by length.
    matrix = matrix._replace(values=matrix.values.clone().requires_grad_())
    x, filters, bias = leaf(4, 8200, channels[0]), leaf(orders, *channels[::-1]), leaf(channels[1])
    weight = leaf(2, 8200 * channels[1])
    both = both_readouts(x.detach(), filters, bias, weight, matrix, chebyshev)
    assert_same_function(*both, [filters, bias, matrix.values])


@pytest.mark.parametrize("chebyshev", [True, False])
@pytest.mark.parametrize("channels", [(1, 37), (3, 9), (9, 3)])
def test_compiled_kernels_equal_the_portable_ones(chebyshev, channels):
    (narrow, wide), matrix = channels, directed_matrix(204)
    x, filters, bias = leaf(70, 204, narrow), leaf(3, wide, narrow), leaf(wide)
    both = [kernels.conv(x, filters, bias, matrix, chebyshev) for kernels in (ops, portable)]
    assert_same_function(*both, [x, filters, bias])
    leaves = [filters, bias, leaf(21, 204 * wide)]
    both = both_readouts(x.detach(), *leaves, matrix, chebyshev)
    assert_same_function(*both, leaves)
    real = torch.rand(204) > 0.5
    both = [kernels.max_pool(x, real, 4, chebyshev) for kernels in (ops, portable)]
    assert_same_function(*both, [x])


@pytest.mark.parametrize(("samples", "channels"), [(129, 1), (301, 1), (263, 3)])
def test_the_readout_takes_a_large_batch_in_parts(samples, channels):
    x, matrix = leaf(samples, 30, channels).detach(), directed_matrix(30)
    leaves = [leaf(3, 10, channels), leaf(10), leaf(7, 300)]
    both = both_readouts(x, *leaves, matrix, True)
    assert_same_function(*both, leaves)


@pytest.mark.parametrize(
    "shape", [(50, 3001, 37), (1300, 531, 150), (2, 40_001, 55), (1, 600_001, 1), (6, 1027, 601)]
)
def test_dense_equals_linear(shape):
    x, weight = leaf(*shape[:2]), leaf(shape[2], shape[1])
    assert_same_function(ops.dense(x, weight), x @ weight.T, [x, weight])
    assert_same_function(ops.product(x, weight.T), x @ weight.T, [x, weight])
    assert_same_function(ops.product(x.T, weight.T, transpose=True), x @ weight.T, [x, weight])
    assert gradgradcheck(torch.ops.pyg_cheb_coarsen.dense, (leaf(min(len(x), 5), 3), leaf(4, 3)))


def test_a_large_relu_equals_torchs():
    x = leaf(1100, 1000).T
    assert ops.relu(x).grad_fn.name() != x.relu().grad_fn.name()
    cubes = [function(x).pow(3).sum() for function in (ops.relu, torch.relu)]
    assert_same_function(*(torch.autograd.grad(y, x, create_graph=True)[0] for y in cubes), [x])
    x = x.detach().masked_fill(x > 2, torch.nan).masked_fill(x < -2, -torch.inf)
    torch.testing.assert_close(ops.relu(x), x.relu(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("rows", [1, 9])
def test_a_large_dense_layer_trains_under_autocast(rows):
    x, weight = (leaf(count, 20_000).float() for count in (rows, 30))
    with torch.autocast("cpu", torch.bfloat16):
        out = ops.dense(x, weight)
    assert_same_function(out, x @ weight.T, [x, weight], tolerance=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_product_writes_nothing_past_the_end_of_a_row(dtype):
    rng = np.random.default_rng(0)
    for rows, width in itertools.product(range(1, 16), range(1, 90)):
        left, right = rng.random((1, rows, 5), dtype), rng.random((1, 5, width), dtype)
        canvas, packs = np.full((20, 120), -1, dtype), np.empty((1, 2, 320, 320), dtype)
        dense._product(1, canvas[:rows, :width], left, right, False, packs)
        margins = (0, 20 - rows), (0, 120 - width)
        expected = np.pad(left[0] @ right[0], margins, constant_values=-1)
        np.testing.assert_allclose(canvas, expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dot_products_of_every_ragged_shape(dtype):
    """NaN surrounds the weights, so that reading past them shows."""
    rng = np.random.default_rng(0)
    for rows, outputs, columns in itertools.product(range(1, 14), range(1, 10), (1, 15, 16, 67)):
        x, canvas = rng.random((rows, columns), dtype), np.full((16, 90), np.nan, dtype)
        weight = canvas[:outputs, :columns]
        weight[...] = rng.random(weight.shape)
        np.testing.assert_allclose(dense.wide_product(x, weight), x @ weight.T, rtol=1e-5)


@pytest.mark.parametrize("learned_edges", [False, True])
@pytest.mark.parametrize("channels", [(2, 3), (3, 2)])
def test_second_derivatives_of_the_layer(channels, learned_edges):
    conv, edge_index = FastChebConv(*channels, K=4).double(), path(5).edge_index
    names = dict(conv.named_parameters())

    def function(x, weight, *parameters):
        return functional_call(
            conv, dict(zip(names, parameters, strict=True)), (x, edge_index, weight)
        )

    weight = (torch.rand(8).double() + 0.5).requires_grad_(learned_edges)
    inputs = (leaf(2, 5, channels[0]), weight, *names.values())
    assert gradcheck(function, inputs, check_batched_grad=True)
    assert gradgradcheck(function, inputs, check_batched_grad=True)


@pytest.mark.parametrize("wanted", ["x", "w", "b", "xw", "xb", "xwb"])
@pytest.mark.parametrize("channels", [(2, 5), (5, 2)])
def test_higher_derivatives_are_compiled_and_equal_stock(channels, wanted, monkeypatch):
    monkeypatch.delattr(portable, "conv")
    fast, stock = pair(*channels, 4, "rw")
    x, edge_index = leaf(3, 9, channels[0]), torch.randint(9, (2, 30))

    def derivatives(conv):
        leaves = {"x": x, "w": conv.lins[2].weight, "b": conv.bias}
        loss = conv(x, edge_index).sin().mean()
        for _ in range(2):
            slopes = torch.autograd.grad(loss, [leaves[name] for name in wanted], create_graph=True)
            loss = sum(slope.sin().sum() for slope in slopes)
        return loss, *torch.autograd.grad(loss, [x, *conv.parameters()])

    torch.testing.assert_close(derivatives(fast), derivatives(stock))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_half_precision_is_compiled_and_rounded_once(dtype, monkeypatch):
    monkeypatch.delattr(portable, "conv")
    fast, stock = FastChebConv(3, 5, 25).to(dtype), ChebConv(3, 5, 25).double()
    stock.load_state_dict(fast.state_dict())
    x, edge_index = torch.randn(4, 36, 3, dtype=dtype).requires_grad_(), pixel_graph(6).edge_index
    ours, exact = fast(x, edge_index), stock(x.double(), edge_index).to(dtype)
    assert_same_function(ours, exact, [x], tolerance=torch.finfo(dtype).eps)


@nets
def test_second_derivatives_of_the_model(settings):
    model, x = ChebNet(pixel_graph(3, k=3), 1, 2, **settings).double(), leaf(4, 9, 1).detach()
    names = dict(model.named_parameters())

    def function(*parameters):
        return functional_call(model, dict(zip(names, parameters, strict=True)), (x,))

    assert gradcheck(function, tuple(names.values()), check_batched_grad=True)
    assert gradgradcheck(function, tuple(names.values()), check_batched_grad=True)


def test_second_derivatives_where_a_learned_matrix_is_unused():
    matrix, x, filters = directed_matrix(5), leaf(1, 5, 2), leaf(1, 3, 2)
    matrix = matrix._replace(values=matrix.values.clone().requires_grad_())
    assert gradgradcheck(lambda x: ops.conv(x, filters, None, matrix, True), (x,))


@nets
def test_modes_and_copies(settings):
    model, x = ChebNet(pixel_graph(6), 1, 3, **settings), torch.randn(4, 36, 1)
    with torch.inference_mode():  # First, so that this is where the Laplacian is prepared.
        expected = model(x.clone())
    model(x).sum().backward()
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        out = model(x.bfloat16())
    out.sum().backward()
    torch.testing.assert_close(out.float(), expected.clone(), atol=0.03, rtol=0.03)
    out = model.bfloat16()(x.bfloat16())
    out.sum().backward()
    torch.testing.assert_close(out.float(), expected.clone(), atol=0.05, rtol=0.05)


def test_outputs_can_be_edited_in_place():
    conv, edge_index, x = FastChebConv(2, 3, 3).double(), path(5).edge_index, leaf(5, 2)
    assert_same_function(conv(x, edge_index).relu_(), conv(x, edge_index).relu(), [x])


@pytest.mark.parametrize("chebyshev", [True, False])
@pytest.mark.parametrize("channels", [(2, 3), (3, 2)])
def test_the_portable_filter_has_the_derivatives_of_a_dense_one(channels, chebyshev):
    matrix, x, weight = directed_matrix(7), leaf(1, 7, channels[0]), leaf(5, *channels[::-1])
    full = x.new_zeros(7, 7).index_put_(matrix.positions(0), matrix.values[0], accumulate=True)
    powers = [torch.eye(7).double(), full]
    for _ in range(3):
        powers.append(2 * full @ powers[-1] - powers[-2] if chebyshev else full @ powers[-1])

    def function(x, weight):
        return portable.conv(x, weight, None, matrix, chebyshev).mul_(3)

    expected = 3 * torch.einsum("kmn,bni,koi->bmo", torch.stack(powers), x, weight)
    assert_same_function(function(x, weight), expected, [x, weight])
    assert gradgradcheck(function, (x, weight), check_batched_grad=True)


def step(model, x):
    out = model(x)
    return out, *torch.autograd.grad(out.square().sum(), list(model.parameters()))


@nets
def test_python_threads_get_the_same_bits(settings):
    model, inputs = ChebNet(pixel_graph(30), 1, 9, **settings), torch.randn(8, 70, 900, 1)
    expected = [step(model, x) for x in inputs]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda x: step(model, x), inputs))
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_the_team_follows_set_num_threads(threads):
    @team.parallel
    def report_in(worker, sizes):
        sizes[worker.rank] = worker.team_size

    for count in (1, 3) if team.team_size(10**12) > 1 else (1,):
        threads(count)
        sizes = np.zeros(4)
        report_in(team.team_size(10**12), sizes)
        assert sizes.tolist() == [count] * count + [0] * (4 - count)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_failed_compile_leaves_the_garbage_collector_as_it_was(is_enabled, request):
    @team.parallel
    def misspelt(worker, array):
        array.fil(0)

    request.addfinalizer(gc.enable)
    (gc.enable if is_enabled else gc.disable)()
    with pytest.raises(TypingError):
        misspelt(1, np.zeros(1))
    assert gc.isenabled() == is_enabled


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_survive():
    model, inputs = ChebNet(pixel_graph(30), 1, 3).requires_grad_(False), torch.randn(4, 50, 900, 1)
    expected = [model(x) for x in inputs]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    results = list(DataLoader(inputs, None, collate_fn=model, **options))
    torch.testing.assert_close(results, expected)


def test_memory_is_reused_only_after_its_last_view_dies():
    def new():
        return buffers.empty((1000, 1000), np.dtype("f4"))

    first = new()
    address, view = first.ctypes.data, torch.from_numpy(first[3:].T)[1]
    del first
    second = new()
    assert second.ctypes.data != address
    del view
    assert new().ctypes.data == address


def test_import_is_silent_and_light():
    code = """
import sys, torch_geometric
before = set(sys.modules)
import pyg_cheb_coarsen
assert not {"numba", "gensim", "matplotlib", "sklearn"} & (set(sys.modules) - before)
"""
    run_python("-c", code)
    result = run_python("-c", "import pyg_cheb_coarsen")
    assert result.stdout + result.stderr == ""


def test_a_later_process_runs_the_cached_kernels():
    code = """
import torch
from numba.core import event
from torch_geometric.nn import ChebConv
from pyg_cheb_coarsen import FastChebConv
fast, stock = FastChebConv(2, 4, 3), ChebConv(2, 4, 3)
fast.load_state_dict(stock.state_dict())
inputs = torch.randn(3, 2), torch.tensor([[0, 1, 2], [1, 2, 0]])
with event.install_recorder("numba:compile") as compiles:
    torch.testing.assert_close(fast(*inputs), stock(*inputs))
print(len(compiles.buffer))
"""
    run_python("-c", code)
    assert run_python("-c", code).stdout.strip() == "0"


def test_kernels_run_with_nowhere_to_cache_them():
    code = """
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
import torch
from pyg_cheb_coarsen.kernels.sparse import sort_by_node
print(sort_by_node(torch.tensor([1, 0]), 2)[1].tolist())
"""
    assert run_python("-c", code).stdout.strip() == "[1, 0]"
