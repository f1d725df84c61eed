"""The max pool, with an optional ReLU."""

from typing import Any

import torch
from torch import Tensor

from .. import portable
from .bridge import as_array, as_tensors, in_float32, is_compiled
from .operator import operator


@in_float32
def max_pool(x: Tensor, real: Tensor, size: int, relu: bool = False) -> Tensor:
    """:func:`portable.max_pool`, compiled where it can be."""
    if (
        is_compiled(x)
        and real.dtype == torch.bool
        and real.shape == (x.size(1),)
        and len(real) % size == 0
    ):
        return _forward(x, real, size, relu)[0]
    return portable.max_pool(x, real, size, relu)


@operator("max_pool")
def _forward(x: Tensor, real: Tensor, size: int, relu: bool) -> tuple[Tensor, Tensor]:
    from ..cpu import pool

    return as_tensors(x, pool.forward(as_array(x), as_array(real), size, relu))


@_forward.register_fake
def _(x: Tensor, real: Tensor, size: int, relu: bool) -> tuple[Tensor, Tensor]:
    shape = (x.size(0), x.size(1) // size, x.size(2))
    return x.new_empty(shape), x.new_empty(shape)


@operator("max_pool_backward")
def _backward(grad: Tensor, winners: Tensor, size: int) -> Tensor:
    from ..cpu import pool

    return torch.from_numpy(pool.backward(as_array(grad), as_array(winners), size))


@_backward.register_fake
def _(grad: Tensor, winners: Tensor, size: int) -> Tensor:
    return grad.new_empty(grad.size(0), grad.size(1) * size, grad.size(2))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.size = inputs[2]
    ctx.save_for_backward(output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    (winners,) = ctx.saved_tensors
    if grad is not None and torch.is_grad_enabled():  # The same, but differentiable.
        won = winners.unsqueeze(2) == torch.arange(ctx.size).unsqueeze(1)
        grad = torch.where(won, grad.unsqueeze(2), 0).reshape(grad.size(0), -1, grad.size(2))
    elif grad is not None:
        grad = _backward(grad, winners, ctx.size)
    return grad, None, None, None


_forward.register_autograd(_differentiate, setup_context=_save)
