"""Tells when torch is transforming the calls, which only its own functions can follow."""

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Under ``torch.func`` or forward-mode AD, a tensor is more than the numbers in its memory."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
