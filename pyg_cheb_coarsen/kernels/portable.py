"""The kernels in plain torch, for other devices and for the derivatives that they lack."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .portable_recurrence import Recurrence
from .sparse import SparseMatrix


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix, chebyshev: bool
) -> Tensor:
    """``Σ T_k(matrix) @ x @ weight[k].T + bias``, for ``[B, N, in]`` and ``[K, out, in]``."""
    orders, out_channels, in_channels = weight.shape
    expands = in_channels <= out_channels  # Clenshaw's sum moves the narrower output instead.

    def recur(source: Tensor) -> Tensor:
        recurrence = Recurrence(orders, chebyshev, expands, side=0)
        return recurrence.apply(source.to(matrix.values.dtype), matrix)

    x = x.transpose(0, 1)
    if expands:
        out = F.linear(recur(x), weight.transpose(0, 1).flatten(1))
    else:
        out = recur(F.linear(x, weight.flatten(0, 1)))
    out = out.transpose(0, 1).contiguous()
    return out if bias is None else out + bias


def max_pool(x: Tensor, real: Tensor, size: int, relu: bool) -> Tensor:
    """The maximum over each window's real nodes in ``x``, ``[B, N, F]``; 0 if there is none."""
    lowest = -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    windows = (len(real) // size, size)
    out = x.masked_fill(~real[:, None], lowest).unflatten(1, windows).max(dim=2).values
    out = out.masked_fill(~real.view(windows).any(dim=1, keepdim=True), 0)
    return out.relu() if relu else out


def window_sum(x: Tensor, shares: Tensor) -> Tensor:
    """Each window's sum of ``x``, ``[..., N, F]``, times ``shares``, which has a row for each."""
    shares = shares.unsqueeze(2)
    windows = x.reshape(*x.shape[:-2], *shares.shape[:2], x.size(-1))
    return (windows.masked_fill(shares == 0, 0) * shares).sum(dim=-2)


def unpool(x: Tensor, real: Tensor) -> Tensor:
    """Each node's value on the real nodes of its window, which is a row of ``real``."""
    windows = torch.where(real.unsqueeze(2), x.unsqueeze(-2), x.new_zeros(()))
    return windows.reshape(*x.shape[:-2], real.numel(), x.size(-1))
