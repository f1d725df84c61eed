"""The sum of a signal's rows, which is the gradient of a bias."""

import numpy as np

from .buffers import Array, zeroed
from .jit import helper
from .simd import REGISTER_BYTES, fma, length, load, store, zeros


def allocate_sums(threads: int, channels: int, dtype: np.dtype) -> Array:
    """A row for each thread. Short rows are summed several at a time, side by side."""
    together = max(REGISTER_BYTES // (channels * dtype.itemsize), 1)
    return zeroed((threads, together * channels), dtype)


def total_of(sums: Array, channels: int) -> Array:
    return np.add.reduce(sums.reshape(-1, channels))


@helper
def add_rows(sums: Array, rank: int, rows: Array) -> None:
    """Add the contiguous ``rows`` to ``sums[rank]``."""
    zero, together = zeros(rows, REGISTER_BYTES), sums.shape[1] // rows.shape[1]
    half = len(rows) // (2 * together) * together
    for column in range(0, sums.shape[1], length(zero)):
        count = sums.shape[1] - column
        upper = lower = zero  # Two sums, because each addition waits for the one before it.
        for row in range(2 * half, len(rows), together):
            left = min((len(rows) - row) * rows.shape[1], count)
            lower = fma(1, load(zero, rows, row, column, left), lower)
        for row in range(0, half, together):
            upper = fma(1, load(zero, rows, row, column, count), upper)
            lower = fma(1, load(zero, rows, half + row, column, count), lower)
        total = fma(1, fma(1, upper, lower), load(zero, sums, rank, column, count))
        store(total, sums, rank, column, count)
