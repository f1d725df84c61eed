"""The graph wavelet filter."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import Linear

from ..checks import check_count
from ..graph.adjacency import Adjacency
from ..graph.fourier import read_undirected
from ..graph.laplacian import prepare_laplacian
from ..graph.memo import Memo
from ..graph.tree_order import check_signal
from ..kernels import ops
from ..kernels.transformed import is_traced, is_transformed
from .signals import check_input

MAX_SCALE = 6.0  # The inverse amplifies rounding by exp(2 * scale), here 1e-2 in float32.


def _exponential_coefficients(scale: float, tolerance: float) -> list[float]:
    """``exp(scale * L)`` in Chebyshev polynomials of ``L - I``, to a relative ``tolerance``."""
    from scipy.special import iv

    coefficients = 2 * iv(np.arange(64), scale)
    coefficients[0] /= 2
    tails = np.cumsum(np.abs(coefficients[::-1]))[::-1]
    return (np.exp(scale) * coefficients[tails > tolerance * np.exp(-abs(scale))]).tolist()


def _as_filter(terms: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(terms, dtype=dtype, device=device).view(-1, 1, 1)


# A copy to a GPU waits for it. What inference mode makes could not be used in training.
_remembered_filter = functools.lru_cache(maxsize=64)(torch.inference_mode(False)(_as_filter))


class WaveletConv(torch.nn.Module):
    r"""The graph wavelet layer of Xu et al. (2019), with no eigendecomposition.

    .. math:: X' = \psi_s \operatorname{diag}(\theta) \psi_s^{-1} X W + b, \quad \psi_s = e^{-sL}

    Both transforms are Chebyshev sums of the ``"sym"`` Laplacian, with the fewest terms ``K`` that
    keep the relative error at every frequency under ``tolerance``.

    Args:
        in_channels: The size of each node's input.
        out_channels: The size of each node's output.
        graph: An undirected graph.
        scale: :math:`s`, from 0 to 6.
        bias: Whether to add a learned bias.
        tolerance: The bound on each transform's error.
        inverse_scale: The scale of the inverse transform, if it is not ``scale``. The two cancel
            where :math:`\theta` is constant, so a layer that should smooth needs a smaller one.

    Shapes:
        ``conv(x)`` takes ``[..., N, in_channels]`` to ``[..., N, out_channels]``.
    """

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        graph: Data,
        scale: float,
        bias: bool = True,
        tolerance: float = 1e-6,
        inverse_scale: float | None = None,
    ) -> None:
        super().__init__()
        inverse_scale = scale if inverse_scale is None else inverse_scale
        for name, value in (("scale", scale), ("inverse_scale", inverse_scale)):
            if not 0 <= value <= MAX_SCALE:
                raise ValueError(
                    f"'{name}' must lie in 0..{MAX_SCALE:g}, got {value}. Above that, rounding "
                    "swamps the inverse transform."
                )
        if not 0 < tolerance < 1:
            raise ValueError(f"'tolerance' must lie between 0 and 1, got {tolerance}.")
        self.in_channels = check_count("in_channels", in_channels)
        self.out_channels = check_count("out_channels", out_channels)
        self.scale = scale
        self._coefficients = [
            _exponential_coefficients(s, tolerance) for s in (inverse_scale, -scale)
        ]
        self.K = max(map(len, self._coefficients))
        edge_index, edge_weight, num_nodes = read_undirected(graph)
        self.register_buffer("edge_index", edge_index.clone())
        self.register_buffer("edge_weight", edge_weight.clone())
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self.theta = torch.nn.Parameter(torch.empty(num_nodes))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self._memo = Memo()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        torch.nn.init.ones_(self.theta)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = check_input(x, self.in_channels, self.theta)
        check_signal(x, len(self.theta))
        narrows = self.out_channels < self.in_channels
        x = self._filter(self.lin(x).to(x.dtype)) if narrows else self.lin(self._filter(x))
        return x if self.bias is None else x + self.bias

    def _filter(self, x: Tensor) -> Tensor:
        adjacency = Adjacency(self.edge_index, self.edge_weight)
        matrix = prepare_laplacian(self._memo, x, adjacency, "sym", rescale=True)
        is_plain = not is_traced() and not is_transformed()
        make = _remembered_filter if is_plain else _as_filter
        growing, decaying = (make(tuple(t), x.dtype, x.device) for t in self._coefficients)
        channels = x.transpose(-1, -2)  # Each is filtered alone, as a signal of its own.
        out = ops.conv(channels.flatten(0, -2).unsqueeze(2), growing, None, matrix, True)
        out = ops.conv(out * self.theta.unsqueeze(1), decaying, None, matrix, True)
        return out.view(channels.shape).transpose(-1, -2).contiguous()

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, scale={self.scale}, K={self.K}"
