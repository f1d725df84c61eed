"""Filters that are polynomials of the Laplacian."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from ..checks import check_choice, check_count
from ..graph.adjacency import Adjacency
from ..graph.laplacian import NORMALIZATIONS, prepare_laplacian
from ..graph.memo import Memo
from ..kernels import ops
from ..kernels.sparse import SparseMatrix
from .signals import as_batch, check_input, current_weight, like_batch


class PolynomialFilter(torch.nn.Module):
    """What the two polynomial layers share: ``ChebConv``'s arguments, parameters and call."""

    chebyshev: ClassVar[bool]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        *,
        aggr: str = "add",
        flow: str = "source_to_target",
        node_dim: int = -2,
    ) -> None:
        super().__init__()
        check_choice("normalization", normalization, NORMALIZATIONS)
        check_choice("aggr", aggr, ("add", "sum"))
        check_choice("flow", flow, ("source_to_target", "target_to_source"))
        check_choice("node_dim", node_dim, (-2,))
        self.in_channels = -1 if in_channels == -1 else check_count("in_channels", in_channels)
        self.out_channels = check_count("out_channels", out_channels)
        self.normalization, self.flow = normalization, flow
        self.lins: Any = torch.nn.ModuleList(
            Linear(self.in_channels, self.out_channels, bias=False, weight_initializer="glorot")
            for _ in range(check_count("K", K))
        )
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self._memo = Memo()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin in self.lins:
            lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def stacked_weight(self) -> Tensor:
        """The coefficients, as ``[K, out_channels, in_channels]``."""
        return torch.stack([current_weight(lin) for lin in self.lins])

    def laplacian(
        self, x: Tensor, adjacency: Adjacency, lambda_max: Any = None, batch: Tensor | None = None
    ) -> SparseMatrix:
        """The matrix that the filter is a polynomial of."""
        settings = self.normalization, self.chebyshev, lambda_max, batch
        reverse = self.flow == "target_to_source"
        return prepare_laplacian(self._memo, x, adjacency, *settings, reverse)

    # torch.compile crashes on the parts of a sparse tensor.
    _eager_laplacian = torch.compiler.disable(laplacian)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        if self.in_channels == -1:
            for lin in self.lins:  # A lazy `Linear` takes its size from its first input.
                lin(x.new_empty(0, x.size(-1)))
            self.in_channels = x.size(-1)
        weight = self.stacked_weight()
        x = check_input(x, self.in_channels, weight)
        adjacency = Adjacency(edge_index, edge_weight)
        if len(weight) == 1:
            return torch.nn.functional.linear(x, weight[0], self.bias)
        is_torch_sparse = adjacency.is_sparse and isinstance(edge_index, Tensor)
        prepare = self._eager_laplacian if is_torch_sparse else self.laplacian
        matrix = prepare(x, adjacency, lambda_max, batch)
        return like_batch(ops.conv(as_batch(x), weight, self.bias, matrix, self.chebyshev), x)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, K={len(self.lins)}, "
            f"normalization={self.normalization})"
        )


class FastChebConv(PolynomialFilter):
    r"""PyG's ``ChebConv`` in signature, ``state_dict``, outputs and gradients, but compiled.

    .. math:: X' = \sum_{k=0}^{K-1} T_k(2 L / \lambda_{max} - I) \, X \, \Theta_k + b

    The Laplacian is prepared once, and again whenever the graph changes.

    Args:
        in_channels: The size of each node's input, or -1 to take it from the first call.
        out_channels: The size of each node's output.
        K: The number of terms. The filter reaches ``K - 1`` hops.
        normalization: ``"sym"``, ``"rw"``, or ``None`` for :math:`L = D - W`.
        bias: Whether to add a learned bias.

    Shapes:
        - **input:** ``x`` ``[..., N, in_channels]``; ``edge_index`` ``[2, E]`` or a sparse
          ``adj_t``; optionally ``edge_weight`` ``[E]``, ``batch`` ``[N]`` and ``lambda_max``, one
          number or one for each graph
        - **output:** ``[..., N, out_channels]``
    """

    chebyshev = True


class PolynomialConv(PolynomialFilter):
    r"""The filter in plain powers of the Laplacian, built and called like :class:`FastChebConv`.

    .. math:: X' = \sum_{k=0}^{K-1} L^k X \Theta_k + b

    :math:`L` is not rescaled, so ``lambda_max`` has no effect. Its powers grow as :math:`2^k`,
    which is why the paper prefers Chebyshev's polynomials at large ``K``.
    """

    chebyshev = False
