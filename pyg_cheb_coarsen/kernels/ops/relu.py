"""A ReLU whose results lie in reused memory. Fresh pages cost several times the ReLU itself."""

from typing import Any

import torch
from torch import Tensor

from .bridge import is_worth_a_call, reused_like
from .operator import operator

_MIN_FRESH_ITEMS = 1 << 20  # The C library reuses smaller blocks by itself.


def relu(x: Tensor) -> Tensor:
    return _gate(x, None) if is_worth_a_call(x) and x.numel() >= _MIN_FRESH_ITEMS else x.relu()


@operator("gate")
def _gate(x: Tensor, gate: Tensor | None) -> Tensor:
    """``x``, and 0 where ``gate`` is at most 0. By default ``x`` is its own gate."""
    gate, out = x if gate is None else gate, reused_like(x)
    return torch.ops.aten.threshold_backward(x.detach(), gate.detach(), 0, grad_input=out)


@_gate.register_fake
def _(x: Tensor, gate: Tensor | None) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output if inputs[1] is None else inputs[1])


_gate.register_autograd(lambda ctx, grad: (_gate(grad, *ctx.saved_tensors), None), _save)
