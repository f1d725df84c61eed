"""Registers a kernel with torch, and spares plain eager calls the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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
        self._function = self._direct = function

    def register_autograd(self, backward: Any, setup_context: Any) -> None:
        self._registered.register_autograd(backward, setup_context=setup_context)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._function(*inputs)
            setup_context(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        differentiable: Any = type("CompiledKernel", (torch.autograd.Function,), methods)
        self._direct = differentiable.apply

    def __call__(self, x: Tensor, *others: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or type(x) is not Tensor
            or torch.jit.is_tracing()
            or torch._C._len_torch_dispatch_stack()
        ):
            return self._registered(x, *others)
        return self._direct(x, *others)


def operator(name: str) -> Callable[[Callable[..., Any]], Operator]:
    return lambda function: Operator(name, function)
