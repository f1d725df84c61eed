"""The eigendecomposition of a Laplacian."""

import torch
from numpy.polynomial.chebyshev import chebvander
from numpy.polynomial.polynomial import polyvander
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import coalesce

from ..checks import check_choice
from ..kernels.sparse import SparseMatrix
from .adjacency import read_graph
from .laplacian import entry_positions, laplacian_entries
from .memo import Memo, fingerprints

MAX_DENSE_NODES = 12_000


def read_undirected(graph: Data) -> tuple[Tensor, Tensor, int]:
    """:func:`read_graph` for what needs a symmetric Laplacian. The weights are never ``None``."""
    edge_index, weight, num_nodes = read_graph(graph)
    if weight is None:
        weight = torch.ones(edge_index.size(1), device=edge_index.device)
    weight = weight.detach() if weight.is_floating_point() else weight.float()
    both_ways = torch.cat([edge_index, edge_index.flip(0)], dim=1)
    signed = torch.cat([weight, -weight]).double()
    pairs, sums = coalesce(both_ways, torch.stack([signed, signed.abs()], dim=1), num_nodes)
    unequal = sums[:, 0].abs() > 1e-5 * sums[:, 1]
    if unequal.any():
        source, target = pairs[:, unequal][:, 0].tolist()
        raise ValueError(
            f"The graph is directed: {source} -> {target} and {target} -> {source} differ in "
            "weight. A symmetric Laplacian is needed: apply ToUndirected first."
        )
    return edge_index, weight, num_nodes


def eigendecomposition(memo: Memo, graph: Data, normalization: str | None) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of L and its eigenvectors as columns, in the weights' dtype."""
    if normalization == "rw":
        raise ValueError("The 'rw' Laplacian is not symmetric. Use normalization='sym' or None.")
    check_choice("normalization", normalization, ("sym", None))
    edge_index, weight, num_nodes = read_undirected(graph)
    if num_nodes > MAX_DENSE_NODES:
        raise ValueError(
            f"The graph has {num_nodes:,} nodes, and a dense eigendecomposition is limited to "
            f"{MAX_DENSE_NODES:,}. FastChebConv, PolynomialConv and WaveletConv need none."
        )

    def decompose() -> tuple[Tensor, Tensor]:
        entries = laplacian_entries(edge_index, weight, num_nodes, normalization, torch.float64)
        dense = entries.new_zeros(num_nodes, num_nodes)
        dense.index_put_(tuple(entry_positions(edge_index, num_nodes)), entries, accumulate=True)
        values, vectors = torch.linalg.eigh(dense)
        dtype = torch.promote_types(weight.dtype, torch.float32)
        return values.to(dtype), vectors.to(dtype).contiguous()

    key = ("fourier", num_nodes, normalization, fingerprints((edge_index, weight)))
    return memo.get(key, decompose)


def polynomial_spectrum(
    memo: Memo, matrix: SparseMatrix, orders: int, chebyshev: bool
) -> tuple[Tensor, Tensor] | None:
    """If ``matrix`` is symmetric: its eigenvectors, and each eigenvalue's ``T_k``, ``[N, K]``."""
    values = matrix.values

    def decompose() -> tuple[Tensor, Tensor] | None:
        num_nodes = matrix.pointers.size(1) - 1
        dense = values.new_zeros(num_nodes, num_nodes, dtype=torch.float64)
        dense.index_put_(matrix.positions(0), values[0].double(), accumulate=True)
        if not torch.allclose(dense, dense.T, rtol=8 * torch.finfo(values.dtype).eps, atol=0):
            return None
        eigenvalues, vectors = torch.linalg.eigh(dense)
        vander = chebvander if chebyshev else polyvander
        polynomials = torch.from_numpy(vander(eigenvalues.numpy(), orders - 1))
        return vectors.to(values.dtype).contiguous(), polynomials.to(values.dtype).contiguous()

    # The last bits of the decomposition depend on the number of threads.
    settings = orders, chebyshev, torch.get_num_threads()
    return memo.get(("spectrum", settings, fingerprints(field[0] for field in matrix)), decompose)
