"""The kernels in plain torch, for other devices and dtypes, learned edges and double backward."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .sparse import SparseMatrix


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


def _sampled_product(left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """``(left @ right.T)[rows, columns]``, in pieces so that no ``[edges, channels]`` is stored."""
    piece = max((1 << (18 if left.is_cpu else 26)) // left.size(1), 1)
    pairs = zip(rows.split(piece), columns.split(piece), strict=True)
    return torch.cat(
        [(left.index_select(0, i) * right.index_select(0, j)).sum(1) for i, j in pairs]
    )


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    """``Σ T_k(matrix) @ x @ weight[k].T + bias``, for ``[B, N, in]`` and ``[K, out, in]``."""
    orders, out_channels, in_channels = weight.shape

    def step(source: Tensor, earlier: Tensor | None, order: int) -> Tensor:
        """The recurrence's step between ``order - 1`` and ``order``, in either direction."""
        if source.numel() == 0:
            return source
        flat = source.flatten(1).to(matrix.values.dtype).contiguous()
        result = _SparseProduct.apply(flat, *matrix, 0).view(source.shape)
        if not chebyshev:
            return result
        result = 2 * result if order > 1 else result
        return result if earlier is None else result - earlier

    x, earlier = x.transpose(0, 1), None
    if in_channels <= out_channels:
        basis = [x]
        for order in range(1, orders):
            basis.append(step(basis[-1], basis[-2] if order > 1 else None, order))
        out = F.linear(torch.cat(basis, dim=2), weight.transpose(0, 1).flatten(1))
    else:  # Clenshaw's sum moves the narrower output instead.
        *terms, out = F.linear(x, weight.flatten(0, 1)).unflatten(2, weight.shape[:2]).unbind(2)
        for order in range(orders - 1, 0, -1):
            out, earlier = terms[order - 1] + step(out, earlier, order), out
    out = out.transpose(0, 1).contiguous()
    return out if bias is None else out + bias


def max_pool(x: Tensor, real: Tensor, size: int, relu: bool) -> Tensor:
    """The maximum over each window's real nodes in ``x``, ``[B, N, F]``; 0 if there is none."""
    lowest = -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    windows = (len(real) // size, size)
    out = x.masked_fill(~real[:, None], lowest).unflatten(1, windows).max(dim=2).values
    out = out.masked_fill(~real.view(windows).any(dim=1, keepdim=True), 0)
    return out.relu() if relu else out


def readout(
    x: Tensor, filters: Tensor, bias: Tensor, weight: Tensor, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    return F.linear(conv(x, filters, bias, matrix, chebyshev).relu().flatten(1), weight)
