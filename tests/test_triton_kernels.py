"""The GPU's kernels equal the portable path in float64. With TRITON_INTERPRET=1, on the CPU."""

import os

import numpy as np
import pytest
import torch
from helpers import untidy_graph

from pyg_cheb_coarsen.graph.adjacency import Adjacency
from pyg_cheb_coarsen.graph.laplacian import _Laplacian
from pyg_cheb_coarsen.kernels import portable
from pyg_cheb_coarsen.kernels.ops.bridge import is_for_triton
from pyg_cheb_coarsen.kernels.sparse import SparseMatrix

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

if "TRITON_INTERPRET" not in os.environ and not is_for_triton(torch.ones(1, device=DEVICE)):
    pytest.skip("needs a CUDA device with Triton, or its interpreter", allow_module_level=True)

from pyg_cheb_coarsen.kernels.gpu import conv, long_rows, pool, recurrence  # noqa: E402


def assert_close(ours, exact):
    scale = float(exact.detach().abs().max())
    torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-5 * scale)


def matrix_of(edge_index, nodes):
    adjacency = Adjacency(edge_index.to(DEVICE))
    builder = _Laplacian(adjacency, nodes, torch.float, "sym", True, None, None, False)
    return builder.portable(*builder.pattern())


def assert_same_filter(matrix, samples, inputs, outputs, K, chebyshev=True, keeps_basis=True):
    nodes = matrix.pointers.size(1) - 1
    shapes = (samples, nodes, inputs), (K, outputs, inputs), (outputs,), (samples, nodes, outputs)
    x, weight, bias, grad = (torch.randn(shape).to(DEVICE) for shape in shapes)
    out, basis = conv.forward(x, weight, bias, matrix, chebyshev)
    basis = basis if keeps_basis else None
    grads = conv.backward(grad, x, weight, basis, matrix, chebyshev, True, True)

    leaves = [tensor.double().requires_grad_() for tensor in (x, weight, bias)]
    exact_matrix = SparseMatrix(*matrix[:2], matrix.values.double(), matrix.rows)
    exact = portable.conv(*leaves, exact_matrix, chebyshev)
    expected = exact, *torch.autograd.grad(exact, leaves, grad.double())
    for ours, theirs in zip((out, *grads), expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("seed", range(16))
def test_filters_of_random_shapes(seed):
    rng = np.random.default_rng(seed)
    nodes, samples, inputs, outputs = (int(np.exp(rng.uniform(0, top))) for top in (4.5, 2, 4, 5))
    edge_index = torch.randint(nodes, (2, 2 * nodes))
    matrix = matrix_of(torch.cat([edge_index, edge_index.flip(0)[:, 1:]], dim=1), nodes)
    outputs = outputs if seed % 5 else inputs
    assert_same_filter(matrix, samples, inputs, outputs, 1 + seed % 6, seed % 4 > 0, seed % 2)


@pytest.mark.parametrize("chained_tasks", [0, 10**6])
@pytest.mark.parametrize("shape", [(1, 1, 2), (45, 4, 3)])
def test_hubs_on_either_side(shape, chained_tasks, monkeypatch):
    monkeypatch.setattr(recurrence, "_MAX_CHAINED_TASKS", chained_tasks)
    short, piece = long_rows.SHORT_ROW, long_rows.PIECE
    lengths = torch.tensor([short - 1, short, piece - 1, piece, 9 * piece])  # And the diagonal.
    hubs = torch.repeat_interleave(lengths)
    edge_index = torch.stack([hubs, torch.randint_like(hubs, 5, 12)])
    edge_index = torch.cat([edge_index, edge_index.flip(0)[:, :-piece]], dim=1)
    assert_same_filter(matrix_of(edge_index, 14), *shape, K=4)


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("seed", range(1, 10))
def test_the_laplacian(seed, normalization):
    graph = untidy_graph(seed, max_nodes=900).to(DEVICE)
    adjacency = Adjacency(graph.edge_index, graph.edge_weight if seed % 4 else None)
    batch = torch.arange(graph.num_nodes, device=DEVICE) % 3
    lambda_max = [None, torch.tensor(2.5), torch.tensor([2.0, 0.0, 3.0])][seed % 3]
    settings = normalization, seed != 5, lambda_max, batch, seed % 2 == 0
    ours, exact = (
        _Laplacian(adjacency, graph.num_nodes, dtype, *settings)
        for dtype in (torch.float, torch.double)
    )
    values = ours.by_triton(*ours.pattern()).values
    torch.testing.assert_close(values, exact.portable(*exact.pattern()).values.float())


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("size", "channels"), [(1, 3), (2, 1), (4, 32), (16, 5)])
def test_the_pool(size, channels, relu):
    x, real = torch.randn(3, 64, channels).to(DEVICE), torch.rand(64).to(DEVICE) > 0.4
    real[:16], real[16:18] = False, True
    x[0, :17], x[1, 16:18] = torch.nan, -torch.inf
    x[0, :16], x[2, 16:18] = 100, 9
    out, winners = pool.forward(x, real, size, relu)
    expected = portable.max_pool(x.requires_grad_(), real, size, relu)
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
    grad = torch.randn_like(out)
    x_grad = pool.backward(grad, winners, size)
    assert torch.equal(x_grad, torch.autograd.grad(expected, x, grad)[0])
