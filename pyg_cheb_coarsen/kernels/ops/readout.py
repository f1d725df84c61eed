"""A filter, its ReLU and the dense layer after it, as one operator."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..sparse import SparseMatrix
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
from .conv import conv, fits_kernel
from .dense import dense
from .operator import operator
from .relu import relu

_MIN_SAMPLES = 4  # With fewer, the activation is small beside the weights.
_MIN_CHANNELS = 5  # Fewer would leave most lanes empty, twice.
_CHEAP_DEPTH = 32  # So few orders times channels are quicker to mix twice than to store the result.


@in_float32
def readout(
    x: Tensor, filters: Tensor, bias: Tensor, weight: Tensor, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    """:func:`_unfused`, fused where computing the activation twice beats keeping it."""
    orders, out_channels, in_channels = filters.shape
    depth = orders * in_channels
    is_wide = out_channels >= max(in_channels, _MIN_CHANNELS)
    is_cheap = depth <= _CHEAP_DEPTH and is_wide and needs_grad(filters)
    if (
        (depth <= out_channels or is_cheap)
        and x.size(0) >= _MIN_SAMPLES
        and fits_kernel(x, filters, bias, matrix)
        and is_compiled(x, weight)
        and weight.shape[1:] == (x.size(1) * out_channels,)
        and not needs_grad(x)
        and not needs_grad(matrix.values)
    ):
        return _forward(x, filters, bias, weight, *matrix, chebyshev, basis_shape(x, orders))[0]
    return _unfused(x, filters, bias, weight, matrix, chebyshev)


def _unfused(
    x: Tensor, filters: Tensor, bias: Tensor, weight: Tensor, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    return dense(relu(conv(x, filters, bias, matrix, chebyshev)).flatten(1), weight)


@operator("readout")
def _forward(
    x: Tensor,
    filters: Tensor,
    bias: Tensor,
    weight: Tensor,
    pointers: Tensor,
    neighbors: Tensor,
    values: Tensor,
    rows: Tensor,
    chebyshev: bool,
    kept_shape: list[int],  # Only for the fake below.
) -> tuple[Tensor, Tensor]:
    from ..cpu import conv, readout

    signals, matrix = as_array(x), as_csr(pointers, neighbors, values, rows)[0]
    basis = conv.expand_basis(signals, len(filters), matrix, chebyshev)
    out = readout.forward(signals, basis, as_array(filters), as_array(bias), as_array(weight))
    return as_tensors(x, (out, basis))


@_forward.register_fake
def _(
    x: Tensor, filters: Tensor, bias: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.size(0), weight.size(0)), x.new_empty(rest[-1])


@operator("readout_backward")
def _backward(
    grad: Tensor, x: Tensor, basis: Tensor, filters: Tensor, bias: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    from ..cpu import readout

    return as_tensors(x, readout.backward(*map(as_array, (grad, x, basis, filters, bias, weight))))


@_backward.register_fake
def _(grad: Tensor, x: Tensor, basis: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(parameter.shape) for parameter in parameters)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.chebyshev, _ = inputs
    ctx.save_for_backward(output[1], *tensors)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    basis, x, filters, bias, weight, *matrix = ctx.saved_tensors
    grads: list[Tensor | None] = [None] * 3
    if grad is not None and torch.is_grad_enabled():
        twin = partial(_unfused, x, matrix=SparseMatrix(*matrix), chebyshev=ctx.chebyshev)
        grads = differentiable_grads(twin, (filters, bias, weight), grad)
    elif grad is not None:
        grads = list(_backward(grad, x, basis, filters, bias, weight))
    return None, *grads, *[None] * 6


_forward.register_autograd(_differentiate, setup_context=_save)
