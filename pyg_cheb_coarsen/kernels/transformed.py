"""Tells when torch traces or transforms the calls, which only its own functions can follow."""

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad


def is_traced() -> bool:
    """Whether torch records the calls, and so would miss work that is not an operator's."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
    )


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Under ``torch.func`` or forward-mode AD, a tensor is more than the numbers in its memory."""
    return torch._C._are_functorch_transforms_active() or is_forward_mode()


def any_batched(*values: object) -> bool:
    """Whether one is a stack of tensors that poses as one, as a backward pass can be given."""
    for value in () if torch.compiler.is_compiling() else values:
        if type(value) is Tensor and (
            _functorch.is_batchedtensor(value) or _functorch.is_legacy_batchedtensor(value)
        ):
            return True
    return False


def are_constants(*values: object) -> bool:
    """Whether the active transforms leave these as they are, so that they need not see them."""
    if is_traced() or any(  # `functionalize` refuses custom derivatives.
        level.key() == _functorch.TransformType.Functionalize
        for level in _functorch.get_interpreter_stack() or ()
    ):
        return False
    with torch._C._DisableFuncTorch():
        return not any(
            _functorch.is_functorch_wrapped_tensor(tensor)
            or tensor.requires_grad
            or forward_ad.unpack_dual(tensor).tangent is not None
            for tensor in values
            if isinstance(tensor, Tensor)
        )
