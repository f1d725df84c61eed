"""Tells when torch is transforming the calls, which only its own functions can follow."""

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Under ``torch.func`` or forward-mode AD, a tensor is more than the numbers in its memory."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_batched(grad: torch.Tensor) -> bool:
    """Whether a backward pass was given a stack of gradients that poses as one."""
    return is_transformed() or torch._C._functorch.is_legacy_batchedtensor(grad)
