"""Large dense products."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .bridge import as_array, in_float32, is_compiled
from .operator import operator

_MIN_WORK = 1 << 22  # Below this many multiply-adds, calling a kernel costs more than it saves.
_MIN_COLUMNS = 512  # On shorter rows, adding up the lanes is too much of the work.
_ROWS_PER_TRIP = 8  # Moving the weights takes at least as long as multiplying so many rows.


@in_float32
def dense(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T`` for a few long rows ``x``, compiled where that pays."""
    fits = is_compiled(x, weight) and weight.shape[1:] == (x.size(1),)
    is_large = max(x.size(0), _ROWS_PER_TRIP) * weight.numel() >= _MIN_WORK
    if fits and is_large and x.size(1) >= _MIN_COLUMNS:
        return _dense(x, weight)
    return F.linear(x, weight)


@in_float32
def product(left: Tensor, right: Tensor, transpose: bool = False) -> Tensor:
    """``left @ right``, or ``left.T @ right``, compiled where that pays."""
    fits = is_compiled(left, right) and left.size(0 if transpose else 1) == right.size(0)
    if fits and left.numel() * right.size(1) >= _MIN_WORK:
        return _product(left, right, transpose)
    return (left.T if transpose else left) @ right


@operator("dense")
def _dense(x: Tensor, weight: Tensor) -> Tensor:
    from ..cpu import dense

    return torch.from_numpy(dense.wide_product(as_array(x), as_array(weight)))


@_dense.register_fake
def _(x: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty(x.size(0), weight.size(0))


@operator("product")
def _product(left: Tensor, right: Tensor, transpose: bool) -> Tensor:
    from ..cpu import dense, few_rows

    kernels = few_rows if few_rows.fits(len(left), right.size(1)) else dense
    return torch.from_numpy(kernels.product(as_array(left), as_array(right), transpose))


@_product.register_fake
def _(left: Tensor, right: Tensor, transpose: bool) -> Tensor:
    return left.new_empty(left.size(1 if transpose else 0), right.size(1))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.transpose = any(inputs[2:])


def _differentiate_dense(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), (need_x, need_weight) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _product(grad, weight, False) if need_x else None,
        _product(grad, x, True) if need_weight else None,
    )


def _differentiate_product(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (left, right), left_grad, right_grad = ctx.saved_tensors, None, None
    if ctx.needs_input_grad[0]:
        left_grad = right @ grad.T if ctx.transpose else grad @ right.T
    if ctx.needs_input_grad[1]:
        right_grad = _product(left, grad, not ctx.transpose)
    return left_grad, right_grad, None


_dense.register_autograd(_differentiate_dense, setup_context=_save)
_product.register_autograd(_differentiate_product, setup_context=_save)
