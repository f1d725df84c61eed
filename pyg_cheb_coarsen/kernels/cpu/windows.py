"""The weighted sum over windows of adjacent nodes, and its adjoint.

A node whose share is 0 is left out, so that a NaN there does not spread.
"""

from .buffers import Array, empty
from .simd import REGISTER_BYTES, fma, length, load, store, zeros
from .team import Worker, parallel, share, team_size


@parallel
def _sum_windows(worker: Worker, fine: Array, shares: Array, coarse: Array) -> None:
    zero, (windows, size) = zeros(fine, REGISTER_BYTES), shares.shape
    first, last = share(worker, len(coarse))
    window = first % windows
    for row in range(first, last):
        for column in range(0, fine.shape[1], length(zero)):
            count, total = fine.shape[1] - column, zero
            for place in range(size):
                weight = shares[window, place]
                if weight:
                    total = fma(weight, load(zero, fine, row * size + place, column, count), total)
            store(total, coarse, row, column, count)
        window = window + 1 if window + 1 < windows else 0


@parallel
def _fill_windows(worker: Worker, fine: Array, shares: Array, coarse: Array) -> None:
    zero, (windows, size) = zeros(fine, REGISTER_BYTES), shares.shape
    first, last = share(worker, len(coarse))
    window = first % windows
    for row in range(first, last):
        for column in range(0, fine.shape[1], length(zero)):
            count = fine.shape[1] - column
            value = load(zero, coarse, row, column, count)
            for place in range(size):
                weight = shares[window, place]
                part = fma(weight, value, zero) if weight else zero
                store(part, fine, row * size + place, column, count)
        window = window + 1 if window + 1 < windows else 0


def apply(x: Array, shares: Array, summing: bool) -> Array:
    """Take ``x``, ``[B, N, F]``, to one node for each row of ``shares``, or else back."""
    samples, _, channels = x.shape
    out = empty((samples, len(shares) if summing else shares.size, channels), x.dtype)
    fine, coarse = (a.reshape(-1, channels) for a in ((x, out) if summing else (out, x)))
    run = _sum_windows if summing else _fill_windows
    run(team_size(8 * fine.size), fine, shares, coarse)
    return out
