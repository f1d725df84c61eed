"""A polynomial filter on a small, fixed graph, applied in the eigenbasis of its matrix.

There all K orders are one matrix of gains for each frequency, so the cost no longer grows with K.
Rounding then reaches past ``K - 1`` hops, and the decomposition pays only over many calls. That is
why ``ChebNet`` takes this way, and the layers by themselves do not.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..graph.adjacency import Adjacency
from ..graph.fourier import polynomial_spectrum
from ..graph.memo import Memo
from ..kernels import ops
from ..kernels.ops.bridge import needs_grad, widened
from ..kernels.ops.conv import fits_kernel
from ..kernels.transformed import is_traced, is_transformed
from .graph_fourier import apply_response
from .polynomial_conv import PolynomialFilter

_MAX_NODES = 1024  # So that the decomposition adds only a fraction of a second to the first call.
# In the time of one multiply-add of a dense product:
_SPARSE_COST = 2
_MEMORY_COST = 32
_CALL_COST = 1 << 24

_spectra: WeakKeyDictionary[PolynomialFilter, Memo] = WeakKeyDictionary()


def _is_quicker(conv: PolynomialFilter, x: Tensor, edges: int) -> bool:
    samples, nodes, _ = x.shape
    orders = len(conv.lins)
    narrow, wide = sorted((conv.in_channels, conv.out_channels))
    if nodes > _MAX_NODES or wide > samples * orders:  # The gains would outgrow the basis.
        return False
    num_gains = nodes * narrow * wide
    recurrence = samples * orders * (num_gains + _SPARSE_COST * edges * narrow)
    transforms = samples * nodes * (narrow + wide) * (nodes + _MEMORY_COST)
    mixing = num_gains * (orders + _MEMORY_COST + samples)  # Each is made, stored and applied.
    return transforms + mixing + _CALL_COST < recurrence


def filter_by_frequency(
    conv: PolynomialFilter, x: Tensor, adjacency: Adjacency, wanted: Tensor | None = None
) -> Tensor | None:
    """``conv``'s output for ``x``, ``[B, N, F]``, or ``None`` where the recurrence is the way.

    Nodes outside the mask ``wanted`` have no edges. They are cleared, or a NaN there would spread.
    """
    if is_traced() or is_transformed() or not x.is_cpu:
        return None
    if len(conv.lins) == 1 or not _is_quicker(conv, x, adjacency.num_edges):
        return None
    matrix, dtype = conv.laplacian(x, adjacency), x.dtype
    x, weight, bias = map(widened, (x, conv.stacked_weight(), conv.bias))
    if not fits_kernel(x, weight, bias, matrix) or needs_grad(matrix.values):
        return None
    memo = _spectra.setdefault(conv, Memo())
    if (spectrum := polynomial_spectrum(memo, matrix, len(weight), conv.chebyshev)) is None:
        return None
    vectors, polynomials = spectrum
    if wanted is not None and not wanted.all():
        x = x.masked_fill(~wanted[:, None], 0)
    with torch.autocast("cpu", enabled=False):  # As precise as the recurrence.
        response = ops.product(polynomials, weight.mT.flatten(1))
        out = apply_response(x, vectors, response.unflatten(1, weight.mT.shape[1:]), bias)
    return out.to(dtype)
