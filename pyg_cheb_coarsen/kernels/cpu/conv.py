"""A polynomial filter and its gradients, from the sparse and the dense kernel.

The sparse work is done on one side of the filter, called narrow because as a rule it has fewer
channels. Signals are ``[B, N, F]`` and contiguous, and weights are ``[K, out, in]``.
"""

from collections.abc import Iterator

import numpy as np

from .buffers import Array, empty, scratch, zeroed
from .flat_mixing import FlatMixer, is_flat_quicker
from .mixing import Mixer
from .planes import Layout, Wave
from .row_sums import allocate_sums, total_of
from .sparse_mixing import SparseMixer, is_worth_compressing
from .sparse_product import Matrix
from .team import team_size
from .waves import Waves
from .weights import add_up, arrange


class Pass:
    """One trip over a batch."""

    def __init__(
        self, narrow: Array, orders: int, wide_channels: int, matrix: Matrix, chebyshev: bool
    ) -> None:
        samples, nodes, channels = narrow.shape
        self.narrow, self.wide_channels, self.dtype = narrow, wide_channels, narrow.dtype
        self.layout = Layout.of(samples, nodes, channels, orders, narrow.itemsize)
        work_per_column = orders * (nodes * wide_channels + 4 * len(matrix[1]))
        self.threads = team_size(work_per_column * max(samples * channels, 8))
        self.waves = Waves(narrow, self.layout, self.threads, matrix, chebyshev)

    def _mixer(self) -> Mixer | FlatMixer:
        kind = FlatMixer if is_flat_quicker(self.layout, self.wide_channels) else Mixer
        return kind(self.layout, self.threads, self.wide_channels, self.dtype)

    def mix_basis(
        self,
        basis: Iterator[Wave],
        *,
        weight: Array | None = None,
        bias: Array | None = None,
        partner: Array | None = None,
        summed: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """``Σ basis[k] @ weight[k] + bias``; each ``basis[k].T @ partner``; ``Σ summed``.

        What lacks its argument is ``None``. ``summed``, whose rows are added up, goes with
        ``partner``. The second result has each thread's share on its first axis.
        """
        orders, channels = self.layout.orders, self.layout.channels
        out = grads = nothing = np.empty((0, 0, 0), self.dtype)
        flat_weight = sums = nothing.reshape(0, 0)
        bias = flat_weight if bias is None else bias[None]
        if weight is not None:
            flat_weight = scratch((orders * channels, self.wide_channels), self.dtype)
            arrange(flat_weight.reshape(weight.shape), weight)
            out = empty((*self.narrow.shape[:2], self.wide_channels), self.dtype)
        if partner is None or summed is None:
            partner = summed = nothing
        else:
            grads = zeroed((self.threads, orders * channels, self.wide_channels), self.dtype)
            sums = allocate_sums(self.threads, summed.shape[2], self.dtype)
        mixer = self._mixer()
        for wave in basis:
            forward = len(self.narrow[wave.part]), flat_weight, bias, out[wave.part]
            mixer.collect(wave, *forward, partner[wave.part], grads, summed[wave.part], sums)
        result = None if weight is None else out
        if partner is nothing:
            return result, None, None
        shares = grads.reshape(self.threads, orders, channels, -1)
        return result, shares, total_of(sums, summed.shape[2])

    def correlate(self, basis: Iterator[Wave], wide: Array) -> tuple[Array, Array]:
        """The threads' shares of each ``basis[k].T @ wide``, and the sum of ``wide``'s rows."""
        if is_worth_compressing(wide, self.layout):
            return self.correlate_sparse(basis, wide, summed=wide)
        return self.mix_basis(basis, partner=wide, summed=wide)[1:]

    def correlate_sparse(
        self, basis: Iterator[Wave], wide: Array, summed: Array
    ) -> tuple[Array, Array]:
        mixer = SparseMixer(wide, self.layout, self.threads)
        sums = allocate_sums(self.threads, summed.shape[2], self.dtype)
        for wave in basis:
            mixer(wave.by_sample, wide[wave.part], summed[wave.part], sums)
        return mixer.shares(), total_of(sums, summed.shape[2])

    def sum_mixed(
        self, wide: Array, weight: Array, bias: Array | None = None, kept: Array | None = None
    ) -> None:
        """Fill the narrow side with ``Σ T_k (wide @ weight[k]) + bias``.

        The planes ``kept`` are left with each step of Clenshaw's sum.
        """
        if is_worth_compressing(wide, self.layout):
            sparse_mixer = SparseMixer(wide, self.layout, self.threads, weight)
            for wave in self.waves.summed(kept):
                sparse_mixer(wave.by_sample, wide[wave.part], summed=wide[:0], sums=wide[0, :0])
            if bias is not None:
                self.narrow += bias
            return
        orders, wide_channels, channels = weight.shape
        flat_weight = scratch((wide_channels, orders * channels), self.dtype)
        arrange(flat_weight.reshape(wide_channels, orders, channels).swapaxes(0, 1), weight)
        flat_bias = np.zeros((int(bias is not None), orders * channels), self.dtype)
        if bias is not None:
            flat_bias[0, :channels] = bias  # T_0 passes it on as it is.
        mixer = self._mixer()
        for wave in self.waves.summed(kept):
            mixer.spread(wave, wide[wave.part], flat_weight, flat_bias)


def _takes_no_more_room(x: Array, channels: int) -> bool:
    """Whether fewer ``channels`` would only mean more padding. Clenshaw's sum is then slower."""
    own, other = (Layout.of(len(x), 1, count, 1, x.itemsize) for count in (x.shape[2], channels))
    return own.groups * own.pitch <= other.groups * other.pitch


def forward(
    x: Array, weight: Array, bias: Array | None, matrix: Matrix, chebyshev: bool, keep_basis: bool
) -> tuple[Array, Array | None]:
    """The filter's output, and the basis of ``x`` if it is to be kept for :func:`backward`."""
    orders, out_channels, in_channels = weight.shape
    weight = weight.swapaxes(1, 2)
    if keep_basis or in_channels <= out_channels or _takes_no_more_room(x, out_channels):
        trip = Pass(x, orders, out_channels, matrix, chebyshev)
        basis = trip.layout.allocate(trip.layout.groups, x.dtype) if keep_basis else None
        return trip.mix_basis(trip.waves.expanded(basis), weight=weight, bias=bias)[0], basis
    out = empty((*x.shape[:2], out_channels), x.dtype)
    Pass(out, orders, in_channels, matrix, chebyshev).sum_mixed(x, weight, bias)
    return out, None


def backward_by_basis(
    trip: Pass, x: Array, weight: Array, need_x: bool, need_weight: bool, kept: Array | None = None
) -> tuple[Array | None, Array | None, Array | None]:
    """:func:`backward` from one basis: that of the output's gradient, which ``trip`` goes over."""
    basis, grad = trip.waves.expanded(kept), trip.narrow
    if not need_x and is_worth_compressing(x, trip.layout):
        shares, bias_grad = trip.correlate_sparse(basis, x, summed=grad)
        return None, add_up(shares), bias_grad
    x_grad, shares, bias_grad = trip.mix_basis(
        basis, weight=weight if need_x else None, partner=x if need_weight else None, summed=grad
    )
    return x_grad, add_up(shares) if need_weight else None, bias_grad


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
        trip = Pass(grad, orders, in_channels, transpose, chebyshev)
        return backward_by_basis(trip, x, weight, need_x, need_weight)
    x_grad = weight_grad = bias_grad = None
    if need_weight:
        trip = Pass(x, orders, out_channels, matrix, chebyshev)
        waves = trip.waves.expanded() if basis is None else trip.waves.stored(basis)
        shares, bias_grad = trip.correlate(waves, grad)
        weight_grad = add_up(shares.swapaxes(2, 3))
    if need_x:
        x_grad = empty(x.shape, x.dtype)
        Pass(x_grad, orders, out_channels, transpose, chebyshev).sum_mixed(grad, weight)
    return x_grad, weight_grad, bias_grad


def expand_basis(x: Array, orders: int, matrix: Matrix, chebyshev: bool) -> Array:
    """The planes of ``T_k x``, for the whole batch."""
    trip = Pass(x, orders, 0, matrix, chebyshev)
    basis = trip.layout.allocate(trip.layout.groups, x.dtype)
    for _ in trip.waves.expanded(basis):
        pass
    return basis
