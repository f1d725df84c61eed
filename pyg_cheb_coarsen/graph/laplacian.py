"""The graph Laplacians of PyG, built once for every layer."""

from typing import Any

import torch
from torch import Tensor

from ..kernels.sparse import SparseMatrix, sort_by_node
from .adjacency import Adjacency, check_node_ids
from .memo import Memo, fingerprints

NORMALIZATIONS = (None, "sym", "rw")


def _reciprocal(values: Tensor, power: float = 1.0) -> Tensor:
    """``values ** -power``, and 0 with a finite gradient where a value is 0."""
    is_zero = values == 0
    return values.masked_fill(is_zero, 1).pow(-power).masked_fill(is_zero, 0)


def laplacian_entries(
    edge_index: Tensor, weight: Tensor | None, num_nodes: int, normalization: str | None, dtype: Any
) -> Tensor:
    """The entries of L: one for each edge, then the diagonal.

    A loop keeps its place with the value 0, so that no shape depends on the graph's content.
    """
    source, target = edge_index
    is_loop = source == target
    weight = (~is_loop).to(dtype) if weight is None else weight.to(dtype).masked_fill(is_loop, 0)
    degree = weight.new_zeros(num_nodes).scatter_add(0, source, weight)
    if normalization is None:
        return torch.cat([-weight, degree])
    factor = _reciprocal(degree, 0.5 if normalization == "sym" else 1.0)
    weight = factor.index_select(0, source) * weight
    if normalization == "sym":
        weight = weight * factor.index_select(0, target)
    return torch.cat([-weight, torch.ones_like(degree)])


def entry_positions(edge_index: Tensor, num_nodes: int) -> Tensor:
    """The row and column of each of :func:`laplacian_entries`."""
    diagonal = torch.arange(num_nodes, device=edge_index.device)
    return torch.cat([edge_index, diagonal.expand(2, -1)], dim=1)


def _rescale(entries: Tensor, edge_index: Tensor, lambda_max: Any, batch: Tensor | None) -> Tensor:
    """The entries of ``2 L / lambda_max - I``. A graph without edges gets ``-I``."""
    num_edges = edge_index.size(1)
    num_nodes = len(entries) - num_edges
    if num_nodes == 0:
        return entries
    if lambda_max is None:
        lambda_max = 2 * entries.max()
    scale = 2 * _reciprocal(lambda_max.to(entries).reshape(-1))
    if len(scale) != 1:
        if batch is None or batch.shape != (num_nodes,):
            raise ValueError(
                f"'lambda_max' has {len(scale)} values, one for each graph, so 'batch' must give "
                f"the graph of each of the {num_nodes} nodes."
            )
        if batch.is_cpu and not torch.compiler.is_compiling() and batch.max() >= len(scale):
            raise ValueError(
                f"'batch' names {int(batch.max()) + 1} graphs, but 'lambda_max' has {len(scale)} "
                "values."
            )
        scale = scale.index_select(0, batch)
        scale = torch.cat([scale.index_select(0, edge_index[0]), scale])
    entries = entries * scale
    return torch.cat([entries[:num_edges], entries[num_edges:] - 1])


def _csr_pattern(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The CSR pointers, neighbours and order of entries of Lᵀ, which PyG applies, and of L."""
    check_node_ids("edge_index", edge_index, num_nodes)
    source, target = entry_positions(edge_index, num_nodes)
    pointers, order = zip(*(sort_by_node(row, num_nodes) for row in (target, source)), strict=True)
    neighbors = source.int().index_select(0, order[0]), target.int().index_select(0, order[1])
    return torch.stack(pointers), torch.stack(neighbors), torch.cat(order)


# torch.compile cannot trace the sort, but can call it as an operator.
_traceable_pattern = torch.library.custom_op(
    "pyg_cheb_coarsen::csr_pattern", _csr_pattern, mutates_args=()
)


@_traceable_pattern.register_fake
def _(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    entries = edge_index.size(1) + num_nodes
    return (
        edge_index.new_empty(2, num_nodes + 1, dtype=torch.int32),
        edge_index.new_empty(2, entries, dtype=torch.int32),
        edge_index.new_empty(2 * entries),
    )


def prepare_laplacian(
    memo: Memo,
    x: Tensor,
    adjacency: Adjacency,
    normalization: str | None,
    rescale: bool,
    lambda_max: Tensor | float | None = None,
    batch: Tensor | None = None,
) -> SparseMatrix:
    """Lᵀ for filtering ``x``, with its spectrum moved to [-1, 1] if ``rescale``."""
    num_nodes = x.size(-2)
    exact = torch.promote_types(x.dtype, torch.float32)
    if lambda_max is not None and not isinstance(lambda_max, Tensor):
        lambda_max = torch.tensor(lambda_max, dtype=exact)
    if lambda_max is None or lambda_max.numel() == 1:
        batch = None

    def sort(sorter: Any = _csr_pattern) -> tuple[Tensor, ...]:
        edge_index = adjacency.edge_index(num_nodes)
        return edge_index, *sorter(edge_index, num_nodes)

    def fill(edge_index: Tensor, *pattern: Tensor) -> SparseMatrix:
        pointers, neighbors, order = pattern
        entries = laplacian_entries(edge_index, adjacency.weight, num_nodes, normalization, exact)
        if rescale:
            entries = _rescale(entries, edge_index, lambda_max, batch)
        values = entries.to(x.dtype).index_select(0, order).view(neighbors.shape)
        return SparseMatrix(pointers, neighbors, values)

    if adjacency.indices[0].device != x.device:
        raise ValueError(
            f"x is on {x.device}, but the edges are on {adjacency.indices[0].device}. Move the "
            "graph with .to(device)."
        )
    if torch.compiler.is_compiling():
        return fill(*sort(_traceable_pattern))
    key = ("laplacian", num_nodes, adjacency.size, fingerprints(adjacency.indices))
    numbers = (adjacency.weight, lambda_max, batch)
    is_learned = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in numbers)
    if is_learned or not x.is_cpu:  # On a device, an edit through `.data` would go unseen.
        pattern = memo.get(key, lambda: sort()[1:])
        return fill(adjacency.edge_index(num_nodes), *pattern)
    settings = (normalization, rescale, x.dtype)
    return memo.get((key, settings, fingerprints(numbers)), lambda: fill(*sort()))
