"""The kernels in plain torch, for other devices and dtypes, and for double backward."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .sparse import SparseMatrix
from .transformed import is_transformed

Product = Callable[[Tensor], Tensor]


def _csr_product(
    x: Tensor, pointers: Tensor, neighbors: Tensor, values: Tensor, rows: Tensor
) -> Tensor:
    # Unlike torch's CSR tensors, this takes repeated entries, every dtype and every device.
    out = F.embedding_bag(
        neighbors, x, pointers, mode="sum", per_sample_weights=values, include_last_offset=True
    )
    return torch.empty_like(out).index_copy_(0, rows.long(), out) if len(rows) else out


class _SparseProduct(torch.autograd.Function):
    """``matrix @ x`` for side 0 and ``matrix.T @ x`` for side 1, each the other's derivative."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        pointers: Tensor,
        neighbors: Tensor,
        values: Tensor,
        rows: Tensor,
        side: int,
    ) -> Tensor:
        matrix, ctx.side = (pointers, neighbors, values, rows), side
        ctx.save_for_backward(x if values.requires_grad else None, *matrix)
        return _csr_product(x.detach(), *[field[side].detach() for field in matrix])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, *matrix), side = ctx.saved_tensors, ctx.side
        x_grad = values_grad = None
        if ctx.needs_input_grad[0]:
            x_grad = _SparseProduct.apply(grad.contiguous(), *matrix, 1 - side)
        if ctx.needs_input_grad[3]:
            rows, columns = SparseMatrix(*matrix).positions(side)
            values_grad = torch.zeros_like(matrix[2])
            values_grad[side] = _sampled_product(grad, rows, x, columns)
        return x_grad, None, None, values_grad, None, None


def _scattered_product(matrix: SparseMatrix) -> Product:
    """``matrix @ x`` from functions that every transform knows. It stores ``[edges, channels]``."""
    rows, columns = (ids.long() for ids in matrix.positions(0))  # As vmap needs in torch 2.7.

    def product(x: Tensor) -> Tensor:
        terms = matrix.values[0].unsqueeze(1) * x.index_select(0, columns)
        return terms.new_zeros(x.shape).index_add(0, rows, terms)

    return product


def _sampled_product(left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """``(left @ right.T)[rows, columns]``, in pieces so that no ``[edges, channels]`` is stored."""
    piece = max((1 << (18 if left.is_cpu else 26)) // left.size(1), 1)
    pairs = zip(rows.split(piece), columns.split(piece), strict=True)
    return torch.cat(
        [(left.index_select(0, i) * right.index_select(0, j)).sum(1) for i, j in pairs]
    )


def _expand(x: Tensor, orders: int, product: Product, chebyshev: bool) -> Tensor:
    """The polynomials of ``x``, ``[N, B, F]``, side by side as ``[N, B, K * F]``."""
    basis = [x.flatten(1).contiguous()]
    for order in range(1, orders):
        moved = product(basis[-1])
        # This is `2 * moved - basis[-2]` in one pass.
        basis.append(basis[-2].lerp(moved, 2) if chebyshev and order > 1 else moved)
    return torch.cat([plane.view(x.shape) for plane in basis], dim=2)


def _sum(terms: Tensor, orders: int, product: Product, chebyshev: bool) -> Tensor:
    """Clenshaw's sum of each order's polynomial of its term: the adjoint of :func:`_expand`."""
    stacked = terms.unflatten(2, (orders, terms.size(2) // orders)).movedim(2, 0).contiguous()
    (*planes, out), earlier = stacked.flatten(2).unbind(), None
    for order in reversed(range(orders - 1)):
        term = planes[order] if earlier is None else planes[order] - earlier
        factor = 2 if chebyshev and order else 1
        out, earlier = term.add(product(out), alpha=factor), out if chebyshev else None
    return out.view(stacked.shape[1:])


class _FixedRecurrence(torch.autograd.Function):
    """:func:`_expand` or :func:`_sum` with a constant matrix, each the other's derivative.

    Recording each step for autograd would cost more than a small step does.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, orders: int, chebyshev: bool, expands: bool, side: int, *matrix: Tensor
    ) -> Tensor:
        ctx.adjoint = orders, chebyshev, not expands, 1 - side
        ctx.save_for_backward(*matrix)
        fields = [field[side] for field in matrix]
        recur = _expand if expands else _sum
        out = recur(x.detach(), orders, lambda plane: _csr_product(plane, *fields), chebyshev)
        return out.detach()  # A view could not be edited in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _FixedRecurrence.apply(grad, *ctx.adjoint, *ctx.saved_tensors), *[None] * 8


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    """``Σ T_k(matrix) @ x @ weight[k].T + bias``, for ``[B, N, in]`` and ``[K, out, in]``."""
    orders, out_channels, in_channels = weight.shape
    expands = in_channels <= out_channels  # Clenshaw's sum moves the narrower output instead.

    def product(plane: Tensor) -> Tensor:
        return _SparseProduct.apply(plane, *matrix, 0) if plane.numel() else plane

    def recur(source: Tensor) -> Tensor:
        source = source.to(matrix.values.dtype)
        stepwise = _expand if expands else _sum
        if is_transformed():
            return stepwise(source, orders, _scattered_product(matrix), chebyshev)
        if matrix.values.requires_grad or source.numel() == 0:
            return stepwise(source, orders, product, chebyshev)
        return _FixedRecurrence.apply(source, orders, chebyshev, expands, 0, *matrix)

    x = x.transpose(0, 1)
    if expands:
        out = F.linear(recur(x), weight.transpose(0, 1).flatten(1))
    else:
        out = recur(F.linear(x, weight.flatten(0, 1)))
    out = out.transpose(0, 1).contiguous()
    return out if bias is None else out + bias


def max_pool(x: Tensor, real: Tensor, size: int, relu: bool) -> Tensor:
    """The maximum over each window's real nodes in ``x``, ``[B, N, F]``; 0 if there is none."""
    lowest = -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    windows = (len(real) // size, size)
    out = x.masked_fill(~real[:, None], lowest).unflatten(1, windows).max(dim=2).values
    out = out.masked_fill(~real.view(windows).any(dim=1, keepdim=True), 0)
    return out.relu() if relu else out


def window_sum(x: Tensor, shares: Tensor) -> Tensor:
    """Each window's sum of ``x``, ``[..., N, F]``, times ``shares``, which has a row for each."""
    shares = shares.unsqueeze(2)
    windows = x.reshape(*x.shape[:-2], *shares.shape[:2], x.size(-1))
    return (windows.masked_fill(shares == 0, 0) * shares).sum(dim=-2)


def unpool(x: Tensor, real: Tensor) -> Tensor:
    """Each node's value on the real nodes of its window, which is a row of ``real``."""
    windows = torch.where(real.unsqueeze(2), x.unsqueeze(-2), x.new_zeros(()))
    return windows.reshape(*x.shape[:-2], real.numel(), x.size(-1))


def readout(
    x: Tensor, filters: Tensor, bias: Tensor, weight: Tensor, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    return F.linear(conv(x, filters, bias, matrix, chebyshev).relu().flatten(1), weight)
