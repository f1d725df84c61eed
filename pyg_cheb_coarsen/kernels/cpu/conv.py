"""A polynomial filter and its gradients, from the sparse and the dense kernel.

The sparse work is always done on the side with fewer channels. Signals are ``[B, N, F]`` and
contiguous, weights are ``[K, out, in]``, and a matrix is its three CSR arrays.
"""

from collections.abc import Iterator

import numpy as np

from .buffers import Array, aligned, empty, scratch
from .mixing import allocate_blocks, collect, spread
from .planes import Layout
from .recurrence import recur
from .team import team_size

Matrix = tuple[Array, Array, Array]
_WAVE_BYTES = 1 << 19  # Per thread: about what stays in its cache between two kernels.


class Pass:
    """One trip over a batch, in waves of groups that are few enough to stay in cache."""

    def __init__(self, narrow: Array, orders: int, wide_channels: int, matrix: Matrix) -> None:
        samples, nodes, channels = narrow.shape
        self.layout = Layout.of(samples, nodes, channels, orders, narrow.itemsize)
        self.dtype, self.matrix = narrow.dtype, matrix
        work_per_column = orders * (nodes * wide_channels + 4 * len(matrix[1]))
        self.threads = team_size(work_per_column * max(samples * channels, 8))
        self.blocks = allocate_blocks(self.layout, self.threads, self.dtype)

    def waves(self, kept: Array | None = None) -> Iterator[tuple[slice, Array, Array]]:
        """Each wave's samples and its planes in both views: part of ``kept``, or reused memory."""
        layout = self.layout
        group_bytes = layout.orders * layout.nodes * layout.pitch * self.dtype.itemsize
        size = min(self.threads * max(_WAVE_BYTES // group_bytes, 1), layout.groups)
        planes = layout.allocate(size, self.dtype) if kept is None else kept
        by_sample = layout.by_sample(planes)
        for first in range(0, layout.groups, size):
            last = min(first + size, layout.groups)
            groups = slice(last - first) if kept is None else slice(first, last)
            samples = slice(first * layout.group_size, last * layout.group_size)
            yield samples, planes[groups], by_sample[groups]

    def mix_basis(
        self,
        signals: Array,
        chebyshev: bool,
        *,
        kept: Array | None = None,
        expand: bool = True,
        weight: Array | None = None,
        bias: Array | None = None,
        partner: Array | None = None,
        summed: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """``Σ T_k signals @ weight[k] + bias``; each ``(T_k signals).T @ partner``; ``Σ summed``.

        Without ``expand``, ``kept`` holds the ``T_k signals`` already. What lacks its argument is
        ``None``. ``summed``, whose rows are added up, goes with ``partner``.
        """
        orders, channels = self.layout.orders, self.layout.channels
        out = grads = nothing = np.empty((0, 0, 0), self.dtype)
        flat_weight = sums = nothing.reshape(0, 0)
        bias = flat_weight if bias is None else bias[None]
        if weight is not None:
            flat_weight = aligned(weight).reshape(orders * channels, -1)
            out = empty((*signals.shape[:2], weight.shape[2]), self.dtype)
        if partner is None or summed is None:
            partner = summed = nothing
        else:
            grads = scratch((self.threads, orders * channels, partner.shape[2]), self.dtype)
            sums = scratch((self.threads, summed.shape[2]), self.dtype)
            grads.fill(0), sums.fill(0)
        for samples, planes, by_sample in self.waves(kept):
            wave = signals[samples]
            if expand:
                self.recur(planes, by_sample, wave, chebyshev, expand=True)
            forward = flat_weight, bias, out[samples]
            backward = partner[samples], grads, summed[samples], sums
            collect(self.threads, by_sample, self.blocks, len(wave), *forward, *backward)
        result = None if weight is None else out
        if partner is nothing:
            return result, None, None
        return result, grads.sum(0).reshape(orders, channels, -1), sums.sum(0)

    def recur(
        self, planes: Array, by_sample: Array, signals: Array, chebyshev: bool, expand: bool
    ) -> None:
        recur(self.threads, planes, by_sample, signals, *self.matrix, chebyshev, expand)

    def sum_mixed(self, signals: Array, chebyshev: bool, weight: Array, out: Array) -> None:
        """``out = Σ T_k (signals @ weight[k])``."""
        flat_weight = aligned(weight.swapaxes(0, 1)).reshape(signals.shape[2], -1)
        for samples, planes, by_sample in self.waves():
            spread(self.threads, by_sample, self.blocks, signals[samples], flat_weight)
            self.recur(planes, by_sample, out[samples], chebyshev, expand=False)


def forward(
    x: Array, weight: Array, bias: Array | None, matrix: Matrix, chebyshev: bool, keep_basis: bool
) -> tuple[Array, Array | None]:
    """The filter's output, and the basis of ``x`` if it is to be kept for :func:`backward`."""
    orders, out_channels, in_channels = weight.shape
    weight = weight.swapaxes(1, 2)
    if keep_basis or in_channels <= out_channels:
        trip = Pass(x, orders, out_channels, matrix)
        basis = trip.layout.allocate(trip.layout.groups, x.dtype) if keep_basis else None
        return trip.mix_basis(x, chebyshev, kept=basis, weight=weight, bias=bias)[0], basis
    out = empty((*x.shape[:2], out_channels), x.dtype)
    Pass(out, orders, in_channels, matrix).sum_mixed(x, chebyshev, weight, out)
    if bias is not None:
        out += bias
    return out, None


def backward(
    grad: Array,
    x: Array,
    weight: Array,
    basis: Array | None,
    transpose: Matrix,
    chebyshev: bool,
    need_x: bool,
    need_weight: bool,
) -> tuple[Array | None, Array | None, Array | None]:
    """The gradient of ``x``, and those of ``weight`` and the bias."""
    orders, out_channels, in_channels = weight.shape
    if basis is None and (need_weight or out_channels <= in_channels):
        # One basis, that of the output's gradient, gives them all.
        trip, partner = Pass(grad, orders, in_channels, transpose), x if need_weight else None
        weight = weight if need_x else None
        return trip.mix_basis(grad, chebyshev, weight=weight, partner=partner, summed=grad)
    x_grad = weight_grad = bias_grad = None
    trip = Pass(x, orders, out_channels, transpose)
    if need_weight:
        _, weight_grad, bias_grad = trip.mix_basis(
            x, chebyshev, kept=basis, expand=False, partner=grad, summed=grad
        )
        weight_grad = aligned(weight_grad.swapaxes(1, 2))
    if need_x:
        x_grad = empty(x.shape, x.dtype)
        trip.sum_mixed(grad, chebyshev, weight, x_grad)
    return x_grad, weight_grad, bias_grad


def expand_basis(x: Array, orders: int, matrix: Matrix, chebyshev: bool) -> Array:
    """The planes of ``T_k x``, for the whole batch."""
    trip = Pass(x, orders, 0, matrix)
    basis = trip.layout.allocate(trip.layout.groups, x.dtype)
    for samples, planes, by_sample in trip.waves(basis):
        trip.recur(planes, by_sample, x[samples], chebyshev, expand=True)
    return basis
