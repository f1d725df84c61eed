"""The sparse half of the portable filter, with its derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from .sparse import SparseMatrix
from .transformed import any_batched, are_constants, is_transformed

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
        if ctx.needs_input_grad[0] and any_batched(grad):
            x_grad = _scattered_product(SparseMatrix(*matrix), 1 - side)(grad)
        elif ctx.needs_input_grad[0]:
            x_grad = _SparseProduct.apply(grad.contiguous(), *matrix, 1 - side)
        if ctx.needs_input_grad[3]:
            rows, columns = SparseMatrix(*matrix).positions(side)
            sampled = _sampled_product(grad, rows, x, columns)
            values_grad = sampled.new_zeros(matrix[2].shape)
            values_grad[side] = sampled
        return x_grad, None, None, values_grad, None, None


def _scattered_product(matrix: SparseMatrix, side: int) -> Product:
    """``matrix @ x`` from functions that every transform knows. It stores ``[edges, channels]``."""
    rows, columns = (ids.long() for ids in matrix.positions(side))  # As vmap needs in torch 2.7.

    def product(x: Tensor) -> Tensor:
        terms = matrix.values[side].unsqueeze(1) * x.index_select(0, columns)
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
    basis = [x.reshape(x.size(0), x.size(1) * x.size(2)).contiguous()]
    for order in range(1, orders):
        moved = product(basis[-1])
        # This is `2 * moved - basis[-2]` in one pass.
        basis.append(basis[-2].lerp(moved, 2) if chebyshev and order > 1 else moved)
    return torch.cat([plane.view(x.shape) for plane in basis], dim=2)


def _sum(terms: Tensor, orders: int, product: Product, chebyshev: bool) -> Tensor:
    """Clenshaw's sum of each order's polynomial of its term: the adjoint of :func:`_expand`."""
    nodes, samples, channels = *terms.shape[:2], terms.size(2) // orders
    stacked = terms.reshape(nodes, samples, orders, channels).permute(2, 0, 1, 3).contiguous()
    (*planes, out), earlier = stacked.view(orders, nodes, samples * channels).unbind(), None
    for order in reversed(range(orders - 1)):
        term = planes[order] if earlier is None else planes[order] - earlier
        factor = 2 if chebyshev and order else 1
        out, earlier = term.add(product(out), alpha=factor), out if chebyshev else None
    return out.view(nodes, samples, channels)


class Recurrence(NamedTuple):
    """:func:`_expand` or :func:`_sum`, on one side of a matrix."""

    orders: int
    chebyshev: bool
    expands: bool
    side: int

    def adjoint(self) -> "Recurrence":
        return Recurrence(self.orders, self.chebyshev, not self.expands, 1 - self.side)

    def stepwise(self, x: Tensor, product: Product) -> Tensor:
        return (_expand if self.expands else _sum)(x, self.orders, product, self.chebyshev)

    def unrecorded(self, x: Tensor, matrix: Sequence[Tensor]) -> Tensor:
        fields = [field[self.side] for field in matrix]
        out = self.stepwise(x.detach(), lambda plane: _csr_product(plane, *fields))
        return out.detach()  # A view could not be edited in place.

    def apply(self, x: Tensor, matrix: SparseMatrix) -> Tensor:
        """The quickest way that autograd and the active transforms can follow."""
        if x.numel() == 0:
            return self.stepwise(x, lambda plane: plane)
        if is_transformed() and are_constants(*matrix) and not is_legacy_batchedtensor(x):
            return _TransformedRecurrence.apply(x, self, lambda: matrix)
        if is_transformed() or any_batched(x):
            return self.stepwise(x, _scattered_product(matrix, self.side))
        if matrix.values.requires_grad:
            return self.stepwise(x, lambda plane: _SparseProduct.apply(plane, *matrix, self.side))
        return _FixedRecurrence.apply(x, *self, *matrix)


class _FixedRecurrence(torch.autograd.Function):
    """For a constant matrix. Recording each step would cost more than a small step does."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, orders: int, chebyshev: bool, expands: bool, side: int, *matrix: Tensor
    ) -> Tensor:
        ctx.settings = orders, chebyshev, expands, side
        ctx.save_for_backward(*matrix)
        return Recurrence(orders, chebyshev, expands, side).unrecorded(x, matrix)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        adjoint = Recurrence(*ctx.settings).adjoint()
        return adjoint.apply(grad, SparseMatrix(*ctx.saved_tensors)), *[None] * 8


class _TransformedRecurrence(torch.autograd.Function):
    """The same with the rules of ``torch.func``, which ``torch.compile`` refuses.

    The matrix comes in a function, or the transforms would wrap it.
    """

    @staticmethod
    def forward(x: Tensor, recurrence: Recurrence, matrix: Any) -> Tensor:
        return recurrence.unrecorded(x, matrix())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.recurrence, ctx.matrix = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.recurrence.adjoint().apply(grad, ctx.matrix()), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Tensor:
        return ctx.recurrence.apply(tangent, ctx.matrix())

    @staticmethod
    def vmap(_: Any, axes: Any, x: Tensor, recurrence: Recurrence, matrix: Any) -> Any:
        x = x.movedim(axes[0], 1)  # It joins the samples.
        return recurrence.apply(x.flatten(1, 2), matrix()).unflatten(1, x.shape[1:3]), 1
