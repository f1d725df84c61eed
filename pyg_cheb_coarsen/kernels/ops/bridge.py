"""What every operator needs to pass between torch and the compiled kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from ..transformed import is_transformed

_MIN_ITEMS = 1 << 16  # Below this, calling an operator costs more than it saves.

Function = TypeVar("Function", bound=Callable[..., Tensor])


def is_compiled(x: Tensor, *others: Tensor | None) -> bool:
    """Whether the compiled kernels take these tensors."""
    if is_transformed():
        return False
    return x.dtype in (torch.float32, torch.float64) and all(
        tensor.is_cpu and tensor.dtype == x.dtype and tensor.numel() > 0
        for tensor in (x, *others)
        if tensor is not None
    )


def is_narrow_float(x: Tensor) -> bool:
    return x.dtype in (torch.bfloat16, torch.float16) and x.is_cpu


def widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and is_narrow_float(value) else value


def in_float32(function: Function) -> Function:
    """Gives a CPU's half precision to the kernels, which are many times faster than torch on it."""

    @functools.wraps(function)
    def wrapper(x: Tensor, *others: Any, **options: Any) -> Tensor:
        if not is_narrow_float(x):
            return function(x, *others, **options)
        return function(x.float(), *map(widened, others), **options).to(x.dtype)

    return cast(Function, wrapper)


def is_worth_a_call(x: Tensor, *others: Tensor) -> bool:
    if torch.compiler.is_compiling():  # The compiler plans its own memory.
        return False
    return is_compiled(x, *others) and x.numel() >= _MIN_ITEMS


def needs_grad(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def as_array(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    return (tensor if tensor.is_contiguous() else reused_copy(tensor)).numpy(force=True)


def reused_like(tensor: Tensor) -> Tensor:
    """A contiguous tensor to fill, in reused memory."""
    from ..cpu.buffers import empty

    return torch.from_numpy(empty(tuple(tensor.shape), tensor.numpy(force=True).dtype))


def reused_copy(tensor: Tensor) -> Tensor:
    return reused_like(tensor).copy_(tensor.detach())


def as_tensors(like: Tensor, arrays: Sequence[Any]) -> Any:
    """An operator cannot return ``None``, so an empty tensor stands for it."""
    return tuple(like.new_empty(0) if a is None else torch.from_numpy(a) for a in arrays)


def as_csr(*fields: Tensor) -> Any:
    """Both sides of a matrix. Unsigned indices spare numba its test for negative ones."""
    pointers, neighbors, values, rows = map(as_array, fields)
    pointers, neighbors, rows = pointers.view("u4"), neighbors.view("u4"), rows.view("u4")
    return [(pointers[side], neighbors[side], values[side], rows[side]) for side in (0, 1)]


def basis_shape(x: Tensor, orders: int) -> list[int]:
    """Operators take this as an argument, or torch's cache of compiled models would miss it."""
    from ..cpu.planes import Layout

    samples, nodes, channels = x.shape
    layout = Layout.of(samples, nodes, channels, orders, x.element_size())
    return [layout.groups, orders, nodes, layout.pitch]


def differentiable_grads(
    function: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> list[Tensor | None]:
    """The gradients through ``function``, the twin of a kernel that has no second derivative."""
    # Aliases keep the derivatives partial if one input was computed from another.
    aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    wanted = [tensor for tensor in aliases if tensor is not None and tensor.requires_grad]
    with torch.autocast("cpu", enabled=False):
        out = function(*aliases)
        grads = iter(torch.autograd.grad(out, wanted, grad, create_graph=True, allow_unused=True))
    return [next(grads) if t is not None and t.requires_grad else None for t in aliases]
