"""What the layers do to their inputs and weights before a kernel."""

from typing import Any

import torch
from torch import Tensor


def as_batch(x: Tensor) -> Tensor:
    """``[..., N, F]`` as ``[B, N, F]``."""
    return x.unsqueeze(0) if x.dim() == 2 else x.flatten(0, -3)


def like_batch(out: Tensor, x: Tensor) -> Tensor:
    """``[B, N, F]`` with the leading axes of ``x``."""
    return out if x.dim() == 3 else out.view(*x.shape[:-2], *out.shape[1:])


def current_weight(lin: Any) -> Tensor:
    """The weight of a linear layer that is not called. Pruning and norms set it in a hook."""
    if lin._forward_pre_hooks:
        lin(lin.weight.new_empty(0, lin.weight.size(1)))
    return lin.weight


def check_input(x: Tensor, in_channels: int, weight: Tensor) -> Tensor:
    """``x``, if it fits the layer. Under autocast it is cast to the dtype of ``weight``."""
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, got a {type(x).__name__}.")
    if x.dim() < 2 or x.size(-1) != in_channels:
        raise ValueError(
            f"Expected x of shape [..., num_nodes, {in_channels}], got {list(x.shape)}."
        )
    if x.device != weight.device:
        raise ValueError(f"x is on {x.device}, but the layer is on {weight.device}.")
    if x.dtype == weight.dtype:
        return x
    if x.is_floating_point() and torch.is_autocast_enabled(x.device.type):
        return x.to(weight.dtype)  # The recurrence amplifies rounding, so it keeps full precision.
    raise TypeError(f"x is {x.dtype}, but the layer is {weight.dtype}. Convert one with .to().")
