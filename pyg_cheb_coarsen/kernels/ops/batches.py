"""Operations on stacks of small matrices. Their results lie in reused memory."""

from typing import Any

import torch
from torch import Tensor

from .bridge import as_array, is_worth_a_call, reused_copy
from .operator import operator

_MIN_COLUMNS = 8  # Fewer leave the vector lanes empty.


def swap(x: Tensor) -> Tensor:
    """``x.transpose(0, 1).contiguous()``."""
    if is_worth_a_call(x) and min(x.shape[:2]) > 1:
        return _swap(x)
    return x.transpose(0, 1).contiguous()


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """``torch.bmm``, compiled where that pays."""
    fits = is_worth_a_call(left, right) and left.shape[::2] == right.shape[:2]
    if fits and right.size(2) >= _MIN_COLUMNS:
        return _batched_product(left, right)
    return torch.bmm(left, right)


@operator("swap")
def _swap(x: Tensor) -> Tensor:
    return reused_copy(x.transpose(0, 1))


@_swap.register_fake
def _(x: Tensor) -> Tensor:
    return x.new_empty(x.transpose(0, 1).shape)


@operator("batched_product")
def _batched_product(left: Tensor, right: Tensor) -> Tensor:
    from ..cpu import dense

    return torch.from_numpy(dense.batched_product(left.numpy(force=True), as_array(right)))


@_batched_product.register_fake
def _(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(*left.shape[:2], right.size(2))


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (left, right), (need_left, need_right) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _batched_product(grad, right.mT) if need_left else None,
        _batched_product(left.mT, grad) if need_right else None,
    )


_swap.register_autograd(lambda ctx, grad: _swap(grad), lambda ctx, inputs, output: None)
_batched_product.register_autograd(
    _differentiate, lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
