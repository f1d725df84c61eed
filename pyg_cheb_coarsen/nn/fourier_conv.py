"""Filters that are applied in the graph's Fourier basis."""

import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..checks import check_count
from ..graph.tree_order import check_signal
from ..kernels import ops
from .graph_fourier import GraphFourier, apply_response
from .signals import as_batch, check_input, like_batch


class SpectralFilter(torch.nn.Module):
    """What the two spectral layers share. ``weight`` is ``[coefficients, in, out]``."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        fourier: GraphFourier,
        coefficients: int,
        bias: bool,
    ) -> None:
        super().__init__()
        self.in_channels = check_count("in_channels", in_channels)
        self.out_channels = check_count("out_channels", out_channels)
        self.fourier = fourier
        self.weight = torch.nn.Parameter(torch.empty(coefficients, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.sqrt(6 / (self.in_channels + self.out_channels))
        torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def response(self) -> Tensor:
        """The gain at each eigenvalue, as ``[N, in_channels, out_channels]``."""
        return self.weight

    def forward(self, x: Tensor) -> Tensor:
        x = check_input(x, self.in_channels, self.weight)
        vectors = self.fourier.eigenvectors
        check_signal(x, len(vectors))
        return like_batch(apply_response(as_batch(x), vectors, self.response(), self.bias), x)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, coefficients={len(self.weight)}"


class FourierConv(SpectralFilter):
    r"""The filter with a free weight for each frequency and channel pair (Bruna et al., 2014).

    .. math:: X'_{:, j} = \sum_i U \operatorname{diag}(\theta_{:, i, j}) U^\top X_{:, i} + b_j

    Args:
        in_channels: The size of each node's input.
        out_channels: The size of each node's output.
        graph: An undirected graph, as for :class:`GraphFourier`.
        normalization: ``"sym"`` or ``None``.
        bias: Whether to add a learned bias.

    Shapes:
        ``conv(x)`` takes ``[..., N, in_channels]`` to ``[..., N, out_channels]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        graph: Data,
        normalization: str | None = "sym",
        bias: bool = True,
    ) -> None:
        fourier = GraphFourier(graph, normalization)
        super().__init__(in_channels, out_channels, fourier, len(fourier.eigenvalues), bias)


class SpectralSplineConv(SpectralFilter):
    """:class:`FourierConv` with a response that is a cubic B-spline of the eigenvalue.

    The ``K`` control points have clamped, evenly spaced knots between the lowest and the highest
    eigenvalue. With fewer than four, the degree is ``K - 1``.
    """

    splines: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        graph: Data,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
    ) -> None:
        from scipy.interpolate import BSpline

        degree = min(3, check_count("K", K) - 1)
        super().__init__(in_channels, out_channels, GraphFourier(graph, normalization), K, bias)
        eigenvalues = self.fourier.eigenvalues
        values = eigenvalues.double().numpy(force=True)
        places = (values - values[0]) / (values[-1] - values[0] or 1)
        knots = np.pad(np.linspace(0, 1, K - degree + 1), degree, mode="edge")
        splines = BSpline.design_matrix(places, knots, degree).toarray()
        self.register_buffer("splines", torch.from_numpy(splines).to(eigenvalues))

    def response(self) -> Tensor:
        gains = ops.product(self.splines.to(self.weight.dtype), self.weight.flatten(1))
        return gains.unflatten(1, self.weight.shape[1:])
