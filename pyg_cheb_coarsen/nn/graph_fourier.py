"""The graph Fourier transform."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.fourier import eigendecomposition
from ..graph.memo import Memo
from ..graph.tree_order import check_signal
from ..kernels import ops
from ..kernels.ops.bridge import is_compiled


def _transform(vectors: Tensor, x: Tensor, transpose: bool) -> Tensor:
    """``vectors @ x`` or ``vectors.T @ x`` for ``[N, ...]``, as one product for the whole batch."""
    return ops.product(vectors.to(x.dtype), x.flatten(1), transpose).view(x.shape)


def _apply_to_nodes(vectors: Tensor, x: Tensor, transpose: bool) -> Tensor:
    check_signal(x, len(vectors))
    if not x.is_floating_point():
        raise TypeError(f"x must be a floating-point tensor, got {x.dtype}.")
    return _transform(vectors, x.movedim(-2, 0), transpose).movedim(0, -2)


def apply_response(x: Tensor, vectors: Tensor, response: Tensor, bias: Tensor | None) -> Tensor:
    """Filter ``x``, ``[B, N, in]``, with the gains ``[N, in, out]`` of each eigenvector."""
    spectrum = _transform(vectors, ops.swap(x), transpose=True)
    out = ops.swap(_transform(vectors, ops.batched_product(spectrum, response), transpose=False))
    if bias is None:
        return out
    return out.add_(bias) if is_compiled(out, bias) else out + bias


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
