"""The graph Laplacians of PyG, built once for every layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ..kernels.ops.bridge import as_array, is_narrow_float, needs_grad, reused_copy
from ..kernels.sparse import SparseMatrix, check_size, finished, sort_by_node
from ..kernels.transformed import are_constants, is_traced, is_transformed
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


def _scale(lambda_max: Tensor, batch: Tensor | None, num_nodes: int) -> Tensor:
    """``2 / lambda_max`` for all nodes or for each. It is 0 for a graph without edges."""
    scale = 2 * _reciprocal(lambda_max.reshape(-1))
    if len(scale) == 1:
        return scale
    if batch is None or batch.shape != (num_nodes,):
        raise ValueError(
            f"'lambda_max' has {len(scale)} values, one for each graph, so 'batch' must give "
            f"the graph of each of the {num_nodes} nodes."
        )
    if batch.is_cpu and not is_traced() and (batch >= len(scale)).any():
        raise ValueError(
            f"'batch' names {int(batch.max()) + 1} graphs, and 'lambda_max' only {len(scale)}."
        )
    return scale.index_select(0, batch)


def _rescale(entries: Tensor, edge_index: Tensor, lambda_max: Any, batch: Tensor | None) -> Tensor:
    """The entries of ``2 L / lambda_max - I``."""
    num_edges = edge_index.size(1)
    num_nodes = len(entries) - num_edges
    if num_nodes == 0:
        return entries
    lambda_max = 2 * entries.max() if lambda_max is None else lambda_max.to(entries)
    scale = _scale(lambda_max, batch, num_nodes)
    if len(scale) > 1:
        scale = torch.cat([scale.index_select(0, edge_index[0]), scale])
    entries = entries * scale
    return torch.cat([entries[:num_edges], entries[num_edges:] - 1])


def _csr_pattern(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The CSR pointers and neighbours of Lᵀ, which PyG applies, and of L; the entries' order."""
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


@dataclass
class _Laplacian:
    """What determines the matrix, and the two ways to build it."""

    adjacency: Adjacency
    num_nodes: int
    dtype: torch.dtype
    normalization: str | None
    rescale: bool
    lambda_max: Tensor | None
    batch: Tensor | None
    reverse: bool

    @property
    def numbers(self) -> tuple[Tensor | None, ...]:
        return self.adjacency.weight, self.lambda_max, self.batch

    def is_fixed(self) -> bool:
        """On a device, an edit through ``.data`` would go unseen, so numbers there never are."""
        return all(t is None or (t.is_cpu and not needs_grad(t)) for t in self.numbers)

    def pattern_key(self) -> tuple[Any, ...]:
        indices = fingerprints(self.adjacency.indices)
        return "laplacian", self.num_nodes, self.adjacency.size, self.reverse, indices

    def key(self) -> tuple[Any, ...]:
        settings = self.normalization, self.rescale, self.dtype
        return *self.pattern_key(), *settings, fingerprints(self.numbers)

    def pattern(self) -> tuple[Tensor, ...]:
        edge_index = self.adjacency.edge_index(self.num_nodes)
        sort = _traceable_pattern if is_traced() else _csr_pattern
        return sort(edge_index.flip(0) if self.reverse else edge_index, self.num_nodes)

    def portable(self, pointers: Tensor, neighbors: Tensor, order: Tensor) -> SparseMatrix:
        """A :meth:`pattern` filled in torch, so that gradients reach the weights."""
        edge_index, weight = self.adjacency.edge_index(self.num_nodes), self.adjacency.weight
        exact = _at_least_float32(self.dtype)
        entries = laplacian_entries(edge_index, weight, self.num_nodes, self.normalization, exact)
        if self.rescale:
            entries = _rescale(entries, edge_index, self.lambda_max, self.batch)
        values = entries.to(self.dtype).index_select(0, order).view(neighbors.shape)
        return SparseMatrix(pointers, neighbors, values, pointers.new_empty(2, 0))

    def by_kernel(self, fixed_shape: bool = False) -> SparseMatrix:
        from ..kernels.cpu.laplacian import laplacian_csr

        adjacency, num_nodes, exact = self.adjacency, self.num_nodes, _at_least_float32(self.dtype)
        edge_index, weight = adjacency.edge_index(num_nodes), adjacency.weight
        check_node_ids("edge_index", edge_index, num_nodes)
        check_size(adjacency.num_edges + num_nodes)
        weight = edge_index.new_empty(0, dtype=exact) if weight is None else weight.to(exact)
        scale = np.ones(0 if self.rescale else 1)
        if self.rescale and self.lambda_max is not None:
            scale = as_array(_scale(self.lambda_max.double(), self.batch, num_nodes))
        kind = self.normalization is not None, self.normalization == "sym"
        edges = as_array(edge_index), as_array(weight)
        fields = laplacian_csr(*edges, num_nodes, *kind, scale, float(self.rescale), fixed_shape)
        pointers, neighbors, values, rows = map(torch.from_numpy, fields)
        matrix = SparseMatrix(pointers, neighbors, values.to(self.dtype), rows)
        return matrix.transposed() if self.reverse else matrix

    def remembered(self, memo: Memo) -> SparseMatrix:
        if not self.is_fixed():
            return self.portable(*memo.get(self.pattern_key(), lambda: finished(self.pattern())))
        if self.adjacency.indices[0].is_cpu:
            return memo.get(self.key(), self.by_kernel)
        return memo.get(self.key(), lambda: finished(self.portable(*self.pattern())))


# An operator has no layer to remember for it, so its matrices live as long as the edges do.
_memos = WeakTensorKeyDictionary()


@torch.library.custom_op("pyg_cheb_coarsen::laplacian", mutates_args=(), device_types="cpu")
def _traceable_matrix(
    edge_index: Tensor,
    weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    normalization: str | None,
    rescale: bool,
    lambda_max: Tensor | None,
    batch: Tensor | None,
    reverse: bool,
) -> list[Tensor]:
    settings = normalization, rescale, lambda_max, batch, reverse
    builder = _Laplacian(Adjacency(edge_index, weight), num_nodes, dtype, *settings)
    memo = _memos.setdefault(edge_index, {}).setdefault((normalization, rescale, reverse), Memo())
    matrix = memo.get((*builder.key(), "fixed"), lambda: builder.by_kernel(fixed_shape=True))
    # Copies, because a compiled model may overwrite what an operator returns.
    return [reused_copy(field) for field in matrix]


@_traceable_matrix.register_fake
def _(
    edge_index: Tensor, weight: Tensor | None, num_nodes: int, dtype: torch.dtype, *rest: Any
) -> list[Tensor]:
    entries = edge_index.size(1) + num_nodes
    fields = (num_nodes + 1, None), (entries, None), (entries, dtype), (num_nodes, None)
    return [edge_index.new_empty(2, size, dtype=kind or torch.int32) for size, kind in fields]


def _at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _as_tensor(lambda_max: Tensor | float | None, x: Tensor) -> Tensor | None:
    if lambda_max is None or isinstance(lambda_max, Tensor):
        return lambda_max
    if isinstance(lambda_max, (int, float)):  # Copying it to a device would wait for that.
        return torch.full((), lambda_max, dtype=_at_least_float32(x.dtype), device=x.device)
    return torch.tensor(lambda_max, dtype=_at_least_float32(x.dtype))


def _is_compiling_for_now() -> bool:
    """An exported model is not traced again when its weights come to need a gradient."""
    # In torch 2.7, `is_exporting()` is true under torch.compile too.
    is_compiling = torch.compiler.is_compiling() and not torch.compiler._is_exporting_flag
    return is_compiling and not is_transformed()


def _check_device(adjacency: Adjacency, x: Tensor) -> None:
    for name, part in (("edges", adjacency.indices[0]), ("edges' weights", adjacency.weight)):
        if part is not None and part.device != x.device:
            raise ValueError(
                f"x is on {x.device}, but the {name} are on {part.device}. Move the graph with "
                ".to(device)."
            )


def prepare_laplacian(
    memo: Memo,
    x: Tensor,
    adjacency: Adjacency,
    normalization: str | None,
    rescale: bool,
    lambda_max: Tensor | float | None = None,
    batch: Tensor | None = None,
    reverse: bool = False,
) -> SparseMatrix:
    """Lᵀ, or L if ``reverse``, for filtering ``x``. ``rescale`` moves its spectrum to [-1, 1]."""
    if torch.jit.is_tracing():
        raise RuntimeError("torch.jit.trace is not supported. Use torch.compile or torch.export.")
    _check_device(adjacency, x)
    num_nodes, dtype = x.size(-2), torch.float32 if is_narrow_float(x) else x.dtype

    def settings() -> tuple[Any, ...]:
        largest = _as_tensor(lambda_max, x)
        graphs = None if largest is None or largest.numel() == 1 else batch
        return num_nodes, dtype, normalization, rescale, largest, graphs, reverse

    if not is_transformed() and not is_traced():
        return _Laplacian(adjacency, *settings()).remembered(memo)
    if are_constants(*adjacency.indices, adjacency.weight, lambda_max, batch):
        with torch._C._DisableFuncTorch():  # Or what is remembered would belong to the transform.
            return _Laplacian(adjacency, *settings()).remembered(memo)
    builder = _Laplacian(adjacency, *(arguments := settings()))
    if _is_compiling_for_now() and builder.is_fixed() and x.is_cpu and not adjacency.is_sparse:
        return SparseMatrix(*_traceable_matrix(adjacency.indices[0], adjacency.weight, *arguments))
    return builder.portable(*builder.pattern())
