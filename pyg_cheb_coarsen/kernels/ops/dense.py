"""The dense layer on a flattened graph signal."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .bridge import NAMESPACE, as_array, is_compiled, portable_grads

_MIN_WORK = 1 << 22  # Below this many multiply-adds, calling the operator costs more than it saves.


def dense(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T``, compiled where that pays."""
    if is_compiled(x, weight) and x.size(0) * weight.numel() >= _MIN_WORK:
        return _forward(x, weight)
    return F.linear(x, weight)


@torch.library.custom_op(f"{NAMESPACE}::dense", mutates_args=(), device_types="cpu")
def _forward(x: Tensor, weight: Tensor) -> Tensor:
    from ..cpu import dense

    return torch.from_numpy(dense.forward(as_array(x), as_array(weight)))


@_forward.register_fake
def _(x: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty(x.size(0), weight.size(0))


@torch.library.custom_op(f"{NAMESPACE}::dense_backward", mutates_args=(), device_types="cpu")
def _backward(grad: Tensor, other: Tensor, transpose: bool) -> Tensor:
    """``grad @ other``, or ``grad.T @ other``."""
    from ..cpu import dense

    left = as_array(grad)
    return torch.from_numpy(dense.product(left.T if transpose else left, as_array(other)))


@_backward.register_fake
def _(grad: Tensor, other: Tensor, transpose: bool) -> Tensor:
    return grad.new_empty(grad.size(1 if transpose else 0), other.size(1))


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        return tuple(portable_grads(F.linear, ctx.saved_tensors, grad))
    (x, weight), (need_x, need_weight) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _backward(grad, weight, False) if need_x else None,
        _backward(grad, x, True) if need_weight else None,
    )


_forward.register_autograd(_differentiate, setup_context=_save)
