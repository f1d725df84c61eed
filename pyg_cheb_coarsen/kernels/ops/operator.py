"""Registers a kernel with torch, and spares plain eager calls the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..transformed import any_batched, is_forward_mode, is_traced


class Operator:
    """A ``torch.library`` operator for the CPU, with the same registration methods.

    Tracers and compilers get the registered operator. Dispatching to it costs more than a small
    graph's whole convolution, so other calls go straight to the same functions.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._registered = torch.library.custom_op(
            f"pyg_cheb_coarsen::{name}", function, mutates_args=(), device_types="cpu"
        )
        self.register_fake = self._registered.register_fake
        self._registered.register_vmap(self._one_by_one)
        self._function = self._recorded = function

    def _one_by_one(self, info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[Any, int]:
        """Serves a backward pass that is given a stack of gradients."""

        def call(index: int) -> Any:
            pairs = zip(inputs, axes, strict=True)
            return self._registered(
                *(a.select(axis, index) if isinstance(axis, int) else a for a, axis in pairs)
            )

        return tree_map(lambda *parts: torch.stack(parts), *map(call, range(info.batch_size))), 0

    def register_autograd(self, backward: Any, setup_context: Any) -> None:
        self._registered.register_autograd(backward, setup_context=setup_context)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._function(*inputs)
            setup_context(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        differentiable: Any = type("CompiledKernel", (torch.autograd.Function,), methods)
        self._recorded = differentiable.apply

    def __call__(self, x: Tensor, *others: Any) -> Any:
        if is_traced() or type(x) is not Tensor:
            return self._registered(x, *others)
        if is_forward_mode():  # Only this way refuses a tangent. The others would drop it.
            return self._recorded(x, *others)
        if any_batched(x, *others):
            return self._registered(x, *others)
        return (self._recorded if torch.is_grad_enabled() else self._function)(x, *others)


def operator(name: str) -> Callable[[Callable[..., Any]], Operator]:
    return lambda function: Operator(name, function)
