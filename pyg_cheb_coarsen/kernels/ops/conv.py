"""The polynomial filter."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .. import portable
from ..sparse import SparseMatrix
from ..transformed import is_forward_mode
from .bridge import (
    as_array,
    as_csr,
    as_tensors,
    basis_shape,
    differentiable_grads,
    in_float32,
    is_compiled,
    needs_grad,
)
from .operator import operator

# Computing a basis again, group by group in cache, is quicker than its trip to memory and back.
_CACHED_GROUP_BYTES = 2 << 20
_CACHED_BASIS_BYTES = 16 << 20
_LOW_DEGREE = 24
_MAX_WIDER_BYTES = 512 << 20  # The most that is kept only to save a sparse pass.


def fits_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix) -> bool:
    return (
        is_compiled(x, weight, bias, matrix.values)
        and x.shape[1:] == (matrix.pointers.size(1) - 1, weight.size(2))
        and (bias is None or bias.shape == (weight.size(1),))
    )


@in_float32
def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    """:func:`portable.conv`, compiled where it can be."""
    if not fits_kernel(x, weight, bias, matrix):
        return portable.conv(x, weight, bias, matrix, chebyshev)
    return _forward(x, weight, bias, *matrix, chebyshev, _shape_to_keep(x, weight, matrix))[0]


def _shape_to_keep(x: Tensor, weight: Tensor, matrix: SparseMatrix) -> list[int]:
    """The shape of the basis of ``x``, or ``[0]`` if the backward pass is better off without it."""
    if needs_grad(matrix.values):  # That backward pass keeps both bases, part by part.
        return [0]
    orders, out_channels, in_channels = weight.shape
    # The basis of the output's gradient serves too. It is free if x's gradient needs it, and
    # otherwise a second sparse pass.
    if not needs_grad(weight) or in_channels >= out_channels * (1 if needs_grad(x) else 2):
        return [0]
    shape = basis_shape(x, orders)
    nbytes = math.prod(shape) * x.element_size()
    if in_channels > out_channels and nbytes > _MAX_WIDER_BYTES:
        return [0]
    is_cheaper_to_redo = (
        not torch.compiler.is_compiling()  # There the number of edges may be unknown.
        and _CACHED_BASIS_BYTES < nbytes <= _CACHED_GROUP_BYTES * shape[0]
        and matrix.values.size(1) <= _LOW_DEGREE * x.size(1)
    )
    return [0] if is_cheaper_to_redo else shape


@operator("conv")
def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pointers: Tensor,
    neighbors: Tensor,
    values: Tensor,
    rows: Tensor,
    chebyshev: bool,
    kept_shape: list[int],
) -> tuple[Tensor, Tensor]:
    from ..cpu import conv

    arrays = as_array(x), as_array(weight), as_array(bias)
    matrix, _ = as_csr(pointers, neighbors, values, rows)
    return as_tensors(x, conv.forward(*arrays, matrix, chebyshev, len(kept_shape) > 1))


@_forward.register_fake
def _(x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(*x.shape[:2], weight.size(1)), x.new_empty(rest[-1])


@operator("conv_backward")
def _backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    basis: Tensor | None,
    pointers: Tensor,
    neighbors: Tensor,
    values: Tensor,
    rows: Tensor,
    chebyshev: bool,
    need_x: bool,
    need_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    from ..cpu import conv

    arrays = as_array(grad), as_array(x), as_array(weight), as_array(basis)
    matrix, transpose = as_csr(pointers, neighbors, values, rows)
    return as_tensors(x, conv.backward(*arrays, matrix, transpose, chebyshev, need_x, need_weight))


@_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    need_x, need_weight = rest[-2:]
    shapes = (weight.shape, weight.size(1)) if need_weight else (0, 0)
    return tuple(x.new_empty(shape) for shape in (x.shape if need_x else 0, *shapes))


@operator("conv_learned_backward")
def _learned_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    pointers: Tensor,
    neighbors: Tensor,
    values: Tensor,
    rows: Tensor,
    chebyshev: bool,
    need_x: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    from ..cpu import learned_edges

    arrays = as_array(grad), as_array(x), as_array(weight)
    matrix, transpose = as_csr(pointers, neighbors, values, rows)
    return as_tensors(x, learned_edges.backward(*arrays, matrix, transpose, chebyshev, need_x))


@_learned_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _, _, values, _, _, need_x = rest
    shapes = x.shape if need_x else 0, weight.shape, weight.size(1), values.shape
    return tuple(x.new_empty(shape) for shape in shapes)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.chebyshev, kept_shape = inputs
    ctx.save_for_backward(output[1] if len(kept_shape) > 1 else None, *tensors)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 9
    basis, x, weight, bias, *fields = ctx.saved_tensors
    need_x, need_weight, need_bias, _, _, need_values = ctx.needs_input_grad[:6]
    matrix, chebyshev = SparseMatrix(*fields), ctx.chebyshev

    def twin(x: Tensor, weight: Tensor, bias: Tensor | None, values: Tensor) -> Tensor:
        return portable.conv(x, weight, bias, matrix._replace(values=values), chebyshev)

    if torch.is_grad_enabled() and (need_values or is_forward_mode()):
        *grads, values_grad = differentiable_grads(twin, (x, weight, bias, matrix.values), grad)
    elif need_values:
        *grads, values_grad = _learned_backward(grad, x, weight, *matrix, chebyshev, need_x)
    else:
        needs = need_x, need_weight or need_bias
        grads, values_grad = _backward(grad, x, weight, basis, *matrix, chebyshev, *needs), None
    grads = [g if need else None for g, need in zip(grads, ctx.needs_input_grad, strict=False)]
    return *grads, None, None, values_grad, None, None, None


def _save_again(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    grad, x, weight, _, *fields, ctx.chebyshev, _, _ = inputs
    ctx.save_for_backward(grad, x, weight, *fields)
    ctx.set_materialize_grads(False)


def _differentiate_again(
    ctx: Any, x_step: Tensor | None, weight_step: Tensor | None, bias_step: Tensor | None
) -> tuple[Tensor | None, ...]:
    """The filter is linear in ``x`` and in ``weight``, so its kernels give every derivative."""
    grad, x, weight, *fields = ctx.saved_tensors
    need_grad, need_x, need_weight = ctx.needs_input_grad[:3]
    matrix, chebyshev = SparseMatrix(*fields), ctx.chebyshev
    terms = []
    if need_grad and x_step is not None:
        terms.append(conv(x_step, weight, None, matrix, chebyshev))
    if need_grad and weight_step is not None:
        terms.append(conv(x, weight_step, None, matrix, chebyshev))
    if need_grad and bias_step is not None:
        terms.append(bias_step.expand_as(grad))
    needs = need_x and weight_step is not None, need_weight and x_step is not None
    grads = None, None
    if any(needs):
        steps = x if x_step is None else x_step, weight if weight_step is None else weight_step
        grads = _backward(grad, *steps, None, *matrix, chebyshev, *needs)[:2]
    return (
        functools.reduce(torch.add, terms) if terms else None,
        *(g if need else None for g, need in zip(grads, needs, strict=True)),
        *[None] * 8,
    )


_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_autograd(_differentiate_again, setup_context=_save_again)
