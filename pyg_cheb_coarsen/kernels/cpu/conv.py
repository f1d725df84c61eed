"""A polynomial filter and its gradients, from the sparse and the dense kernel.

The sparse work is done on one side of the filter, called narrow because as a rule it has fewer
channels. Signals are ``[B, N, F]`` and contiguous, and weights are ``[K, out, in]``.
"""

from collections.abc import Iterator

import numpy as np

from .buffers import Array, aligned, empty, padded, zeroed
from .mixing import allocate_blocks, collect, plane_offsets, signal_offsets, spread
from .planes import Layout
from .recurrence import allocate_counters, recur
from .sparse_mixing import SparseMixer, is_worth_compressing
from .sparse_product import Matrix
from .team import team_size

_WAVE_BYTES = 1 << 19  # Per thread: about what stays in its cache between two kernels.


class Pass:
    """One trip over a batch, in waves of groups that are few enough to stay in cache."""

    def __init__(
        self, narrow: Array, orders: int, wide_channels: int, matrix: Matrix, chebyshev: bool
    ) -> None:
        samples, nodes, channels = narrow.shape
        self.narrow, self.wide_channels, self.dtype = narrow, wide_channels, narrow.dtype
        self.layout = Layout.of(samples, nodes, channels, orders, narrow.itemsize)
        work_per_column = orders * (nodes * wide_channels + 4 * len(matrix[1]))
        self.threads = team_size(work_per_column * max(samples * channels, 8))
        self.recurrence = matrix, allocate_counters(self.threads, orders), chebyshev

    def waves(self, kept: Array | None, expand: bool) -> Iterator[tuple[slice, Array, Array]]:
        """Each wave's samples and its planes in both views: part of ``kept``, or reused memory.

        With ``expand``, the planes are first filled with the narrow side's ``T_k``.
        """
        layout = self.layout
        group_bytes = layout.group_items * self.dtype.itemsize
        size = min(self.threads * max(_WAVE_BYTES // group_bytes, 1), layout.groups)
        planes = layout.allocate(size, self.dtype) if kept is None else kept
        by_sample = layout.by_sample(planes)
        for first in range(0, layout.groups, size):
            last = min(first + size, layout.groups)
            groups = slice(last - first) if kept is None else slice(first, last)
            samples = slice(first * layout.group_size, last * layout.group_size)
            wave = samples, planes[groups], by_sample[groups]
            if expand:
                self._recur(*wave, expand=True)
            yield wave

    def _recur(self, samples: slice, planes: Array, by_sample: Array, expand: bool) -> None:
        recur(self.threads, planes, by_sample, self.narrow[samples], *self.recurrence, expand)

    def mix_basis(
        self,
        *,
        kept: Array | None = None,
        expand: bool = True,
        weight: Array | None = None,
        bias: Array | None = None,
        partner: Array | None = None,
        summed: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """``Σ T_k narrow @ weight[k] + bias``; each ``(T_k narrow).T @ partner``; ``Σ summed``.

        Without ``expand``, ``kept`` holds the ``T_k narrow`` already. What lacks its argument is
        ``None``. ``summed``, whose rows are added up, goes with ``partner``.
        """
        orders, channels = self.layout.orders, self.layout.channels
        out = grads = nothing = np.empty((0, 0, 0), self.dtype)
        flat_weight = sums = nothing.reshape(0, 0)
        bias = flat_weight if bias is None else bias[None]
        if weight is not None:
            flat_weight = padded(weight).reshape(orders * channels, -1)
            out = empty((*self.narrow.shape[:2], self.wide_channels), self.dtype)
        if partner is None or summed is None:
            partner = summed = nothing
        else:
            grads = zeroed((self.threads, orders * channels, self.wide_channels), self.dtype)
            sums = zeroed((self.threads, summed.shape[2]), self.dtype)
        offsets = plane_offsets(self.layout, self.wide_channels, self.dtype.itemsize)
        for samples, _, by_sample in self.waves(kept, expand):
            forward = len(self.narrow[samples]), flat_weight, bias, out[samples]
            backward = partner[samples], grads, summed[samples], sums
            collect(self.threads, by_sample, offsets, *forward, *backward)
        result = None if weight is None else out
        if partner is nothing:
            return result, None, None
        return result, grads.sum(0).reshape(orders, channels, -1), sums.sum(0)

    def correlate(self, wide: Array, basis: Array | None) -> tuple[Array, Array]:
        """Each ``(T_k narrow).T @ wide``, and the sum of the rows of ``wide``."""
        if is_worth_compressing(wide, self.layout):
            return self.correlate_sparse(wide, basis)
        return self.mix_basis(kept=basis, expand=basis is None, partner=wide, summed=wide)[1:]

    def correlate_sparse(self, wide: Array, basis: Array | None) -> tuple[Array, Array]:
        mixer = SparseMixer(wide, self.layout, self.threads)
        for samples, _, by_sample in self.waves(basis, expand=basis is None):
            mixer(by_sample, wide[samples])
        products, sums = mixer.totals()
        return products.reshape(self.layout.orders, self.layout.channels, -1), sums

    def sum_mixed(self, wide: Array, weight: Array) -> None:
        """Fill the narrow side with ``Σ T_k (wide @ weight[k])``."""
        flat_weight = aligned(weight.swapaxes(0, 1)).reshape(self.wide_channels, -1)
        is_sparse = is_worth_compressing(wide, self.layout)
        mixer = SparseMixer(wide, self.layout, self.threads, flat_weight) if is_sparse else None
        blocks = allocate_blocks(self.layout, self.threads, self.wide_channels, self.dtype)
        offsets = signal_offsets(blocks.shape[2], self.wide_channels, self.dtype.itemsize)
        for samples, planes, by_sample in self.waves(None, expand=False):
            if mixer:
                mixer(by_sample, wide[samples])
            else:
                spread(self.threads, by_sample, blocks, wide[samples], offsets, flat_weight)
            self._recur(samples, planes, by_sample, expand=False)


def forward(
    x: Array, weight: Array, bias: Array | None, matrix: Matrix, chebyshev: bool, keep_basis: bool
) -> tuple[Array, Array | None]:
    """The filter's output, and the basis of ``x`` if it is to be kept for :func:`backward`."""
    orders, out_channels, in_channels = weight.shape
    weight = weight.swapaxes(1, 2)
    if keep_basis or in_channels <= out_channels:
        trip = Pass(x, orders, out_channels, matrix, chebyshev)
        basis = trip.layout.allocate(trip.layout.groups, x.dtype) if keep_basis else None
        return trip.mix_basis(kept=basis, weight=weight, bias=bias)[0], basis
    out = empty((*x.shape[:2], out_channels), x.dtype)
    Pass(out, orders, in_channels, matrix, chebyshev).sum_mixed(x, weight)
    if bias is not None:
        out += bias
    return out, None


def backward(
    grad: Array,
    x: Array,
    weight: Array,
    basis: Array | None,
    matrix: Matrix,
    transpose: Matrix,
    chebyshev: bool,
    need_x: bool,
    need_weight: bool,
) -> tuple[Array | None, Array | None, Array | None]:
    """The gradient of ``x``, and those of ``weight`` and the bias."""
    orders, out_channels, in_channels = weight.shape
    if basis is None and out_channels <= in_channels:
        # One basis, that of the output's gradient, gives them all.
        trip = Pass(grad, orders, in_channels, transpose, chebyshev)
        if not need_x and is_worth_compressing(x, trip.layout):
            bias_grad = grad.sum((0, 1), np.float64).astype(grad.dtype)
            return None, aligned(trip.correlate_sparse(x, None)[0]), bias_grad
        return trip.mix_basis(
            weight=weight if need_x else None, partner=x if need_weight else None, summed=grad
        )
    x_grad = weight_grad = bias_grad = None
    if need_weight:
        trip = Pass(x, orders, out_channels, matrix, chebyshev)
        products, bias_grad = trip.correlate(grad, basis)
        weight_grad = aligned(products.swapaxes(1, 2))
    if need_x:
        x_grad = empty(x.shape, x.dtype)
        Pass(x_grad, orders, out_channels, transpose, chebyshev).sum_mixed(grad, weight)
    return x_grad, weight_grad, bias_grad


def expand_basis(x: Array, orders: int, matrix: Matrix, chebyshev: bool) -> Array:
    """The planes of ``T_k x``, for the whole batch."""
    trip = Pass(x, orders, 0, matrix, chebyshev)
    basis = trip.layout.allocate(trip.layout.groups, x.dtype)
    for _ in trip.waves(basis, expand=True):
        pass
    return basis
