"""The polynomial filter."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import portable
from ..sparse import SparseMatrix
from .bridge import (
    as_array,
    as_csr,
    as_tensors,
    fake_basis,
    is_compiled,
    needs_grad,
    portable_grads,
)
from .operator import operator


def fits_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix) -> bool:
    return (
        is_compiled(x, weight, bias, matrix.values)
        and not needs_grad(matrix.values)
        and x.shape[1:] == (matrix.pointers.size(1) - 1, weight.size(2))
        and (bias is None or bias.shape == (weight.size(1),))
    )


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    """:func:`portable.conv`, compiled where it can be."""
    if not fits_kernel(x, weight, bias, matrix):
        return portable.conv(x, weight, bias, matrix, chebyshev)
    # The basis of the output's gradient serves too, and is free if it is needed for x's gradient.
    _, out_channels, in_channels = weight.shape
    is_narrower = in_channels < out_channels if needs_grad(x) else in_channels <= out_channels
    return _forward(x, weight, bias, *matrix, chebyshev, needs_grad(weight) and is_narrower)[0]


@operator("conv")
def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pointers: Tensor,
    neighbors: Tensor,
    values: Tensor,
    chebyshev: bool,
    keep_basis: bool,
) -> tuple[Tensor, Tensor]:
    from ..cpu import conv

    arrays = as_array(x), as_array(weight), as_array(bias), as_csr(pointers, neighbors, values, 0)
    return as_tensors(x, conv.forward(*arrays, chebyshev, keep_basis))


@_forward.register_fake
def _(x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    keep_basis = rest[-1]
    basis = fake_basis(x, weight.size(0)) if keep_basis else x.new_empty(0)
    return x.new_empty(*x.shape[:2], weight.size(1)), basis


@operator("conv_backward")
def _backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    basis: Tensor | None,
    pointers: Tensor,
    neighbors: Tensor,
    values: Tensor,
    chebyshev: bool,
    need_x: bool,
    need_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    from ..cpu import conv

    arrays = as_array(grad), as_array(x), as_array(weight), as_array(basis)
    transpose = as_csr(pointers, neighbors, values, 1)
    return as_tensors(x, conv.backward(*arrays, transpose, chebyshev, need_x, need_weight))


@_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    need_x, need_weight = rest[-2:]
    shapes = (weight.shape, weight.size(1)) if need_weight else (0, 0)
    return tuple(x.new_empty(shape) for shape in (x.shape if need_x else 0, *shapes))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.chebyshev, keep_basis = inputs
    ctx.save_for_backward(output[1] if keep_basis else None, *tensors)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    basis, x, weight, bias, *matrix = ctx.saved_tensors
    need_x, need_weight, need_bias = ctx.needs_input_grad[:3]
    grads: list[Tensor | None] = [None] * 3
    if grad is not None and torch.is_grad_enabled():
        twin = partial(portable.conv, matrix=SparseMatrix(*matrix), chebyshev=ctx.chebyshev)
        grads = portable_grads(twin, (x, weight, bias), grad)
    elif grad is not None:
        needs = need_x, need_weight or need_bias
        found = _backward(grad, x, weight, basis, *matrix, ctx.chebyshev, *needs)
        grads = [g if need else None for g, need in zip(found, ctx.needs_input_grad, strict=False)]
    return *grads, *[None] * 5


_forward.register_autograd(_differentiate, setup_context=_save)
