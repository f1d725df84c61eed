"""The dense layer on a flattened graph signal."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .bridge import NAMESPACE, as_array, as_tensors, is_compiled, portable_grads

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
def _backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    from ..cpu import dense

    return as_tensors(x, dense.backward(as_array(grad), as_array(x), as_array(weight)))


@_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(weight.shape)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        return tuple(portable_grads(F.linear, ctx.saved_tensors, grad))
    return _backward(grad, *ctx.saved_tensors)


_forward.register_autograd(_differentiate, setup_context=_save)
