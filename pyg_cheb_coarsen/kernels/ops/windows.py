"""The average pool and unpooling, which are each other's derivative."""

from typing import Any

import torch
from torch import Tensor

from .. import portable
from .bridge import as_array, in_float32, is_worth_a_call, needs_grad
from .operator import operator


def _pays(x: Tensor, *others: Tensor) -> bool:
    return is_worth_a_call(x, *others) and x.size(2) > 1  # One channel would leave the lanes empty.


@in_float32
def window_sum(x: Tensor, shares: Tensor) -> Tensor:
    """:func:`portable.window_sum` for ``[B, N, F]``, compiled where that pays."""
    if _pays(x, shares) and x.size(1) == shares.numel() and not needs_grad(shares):
        return _apply(x, shares, True)
    return portable.window_sum(x, shares)


@in_float32
def unpool(x: Tensor, real: Tensor) -> Tensor:
    """:func:`portable.unpool` for ``[B, N, F]``, compiled where that pays."""
    if _pays(x) and real.is_cpu and x.size(1) == real.size(0):
        return _apply(x, real.to(x.dtype), False)
    return portable.unpool(x, real)


@operator("windows")
def _apply(x: Tensor, shares: Tensor, summing: bool) -> Tensor:
    from ..cpu import windows

    return torch.from_numpy(windows.apply(as_array(x), as_array(shares), summing))


@_apply.register_fake
def _(x: Tensor, shares: Tensor, summing: bool) -> Tensor:
    return x.new_empty(x.size(0), shares.size(0) if summing else shares.numel(), x.size(2))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, shares, ctx.summing = inputs
    ctx.save_for_backward(shares)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (shares,) = ctx.saved_tensors
    return _apply(grad, shares, not ctx.summing), None, None


_apply.register_autograd(_differentiate, setup_context=_save)
