"""The graph Fourier transform."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.fourier import eigendecomposition
from ..graph.memo import Memo
from ..graph.tree_order import check_signal
from ..kernels import ops


def _apply_to_nodes(matrix: Tensor, x: Tensor, transpose: bool) -> Tensor:
    """``matrix @ x`` or ``matrix.T @ x``, as one product for the whole batch."""
    check_signal(x, len(matrix))
    if not x.is_floating_point():
        raise TypeError(f"x must be a floating-point tensor, got {x.dtype}.")
    columns = x.movedim(-2, 0)
    out = ops.product(matrix.to(x.dtype), columns.flatten(1), transpose)
    return out.view(columns.shape).movedim(0, -2)


class GraphFourier(torch.nn.Module):
    r"""The transform to the eigenvectors :math:`U` of a Laplacian :math:`L = U \Lambda U^\top`.

    The decomposition is dense, done once for a graph, and refused above 12,000 nodes.

    Args:
        graph: An undirected graph.
        normalization: ``"sym"``, or ``None`` for :math:`L = D - W`.

    Shapes:
        Signals and spectra are ``[..., N, F]``. ``eigenvalues`` is ``[N]``, ascending, and
        ``eigenvectors`` is :math:`U`, ``[N, N]``.
    """

    eigenvalues: Tensor
    eigenvectors: Tensor

    def __init__(self, graph: Data, normalization: str | None = "sym") -> None:
        super().__init__()
        self._memo = Memo()
        values, vectors = eigendecomposition(self._memo, graph, normalization)
        # They are saved, because a repeated eigenvalue's vectors differ from machine to machine.
        self.register_buffer("eigenvalues", values.clone())
        self.register_buffer("eigenvectors", vectors.clone())

    def forward(self, x: Tensor) -> Tensor:
        r"""The spectrum :math:`U^\top x`."""
        return _apply_to_nodes(self.eigenvectors, x, transpose=True)

    def inverse(self, x: Tensor) -> Tensor:
        """The signal :math:`U x` that has the spectrum ``x``."""
        return _apply_to_nodes(self.eigenvectors, x, transpose=False)

    def convolve(self, x: Tensor, y: Tensor) -> Tensor:
        r"""The convolution :math:`U (U^\top x \odot U^\top y)`."""
        return self.inverse(self(x) * self(y))
