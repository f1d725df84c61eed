"""The dense product of small blocks, which every fused kernel is built from."""

from typing import Any

import numpy as np

from .buffers import CACHE_LINE, Array
from .jit import helper
from .memory import address
from .simd import (
    REGISTER_BYTES,
    REGISTER_COUNT,
    fma,
    keep_rolled,
    load,
    prefetch,
    size_in_bytes,
    store,
    where_positive,
    zeros,
)

TILE_ROWS = 6
# Six rows of sums, one row of the right factor and one broadcast must fit in the registers.
_TILE_REGISTERS = (REGISTER_COUNT - 1) // (TILE_ROWS + 1)
_ONE, _TWO, _THREE, _FOUR = (count * REGISTER_BYTES for count in (1, 2, 3, 4))


@helper
def _relu(vector: Any) -> Any:
    return where_positive(vector, vector)


@helper
def _next_five(row: Any, last: Any) -> Any:
    """Past the end, the last row is computed again: that is cheaper than a second loop."""
    one = np.uintp(1)
    row1 = min(row + one, last)
    row2 = min(row1 + one, last)
    row3 = min(row2 + one, last)
    row4 = min(row3 + one, last)
    return row1, row2, row3, row4, min(row4 + one, last)


@helper
def _multiply_panel(
    zero: Any,
    out: Array,
    left: Array,
    right: Array,
    initial: Array,
    column: int,
    count: int,
    upcoming: Any,
    relu: bool,
) -> Any:
    """``count`` columns of the product, a few rows at a time, with the sums held in registers.

    Returns the part of ``upcoming`` that it has not fetched.
    """
    line, last_line = upcoming
    is_tall = size_in_bytes(zero) <= _TILE_REGISTERS * REGISTER_BYTES
    last = np.uintp(len(out) - 1)  # Unsigned, or numba would test each row for being negative.
    for row0 in range(np.uintp(0), np.uintp(len(out)), np.uintp(TILE_ROWS if is_tall else 4)):
        row1, row2, row3, row4, row5 = _next_five(row0, last)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
        for inner in range(len(right)):
            keep_rolled()
            prefetch(line)
            line = min(line + CACHE_LINE, last_line)
            vector = load(zero, right, inner, column, count)
            sum0 = fma(left[row0, inner], vector, sum0)
            sum1 = fma(left[row1, inner], vector, sum1)
            sum2 = fma(left[row2, inner], vector, sum2)
            sum3 = fma(left[row3, inner], vector, sum3)
            sum4 = fma(left[row4, inner], vector, sum4)
            sum5 = fma(left[row5, inner], vector, sum5)
        # Added last: a running total over many blocks would round their small terms away.
        if len(initial):
            step = np.uintp(len(initial) > 1)
            sum0 = fma(1, load(zero, initial, step * row0, column, count), sum0)
            sum1 = fma(1, load(zero, initial, step * row1, column, count), sum1)
            sum2 = fma(1, load(zero, initial, step * row2, column, count), sum2)
            sum3 = fma(1, load(zero, initial, step * row3, column, count), sum3)
            sum4 = fma(1, load(zero, initial, step * row4, column, count), sum4)
            sum5 = fma(1, load(zero, initial, step * row5, column, count), sum5)
        if relu:
            sum0, sum1, sum2 = _relu(sum0), _relu(sum1), _relu(sum2)
            sum3, sum4, sum5 = _relu(sum3), _relu(sum4), _relu(sum5)
        store(sum0, out, row0, column, count)
        store(sum1, out, row1, column, count)
        store(sum2, out, row2, column, count)
        store(sum3, out, row3, column, count)
        if is_tall:  # Otherwise the compiler drops these two sums, which frees their registers.
            store(sum4, out, row4, column, count)
            store(sum5, out, row5, column, count)
    return line, last_line


@helper
def multiply_fused(
    out: Array, left: Array, right: Array, initial: Array, upcoming: Any, relu: bool
) -> None:
    """``out = left @ right + initial``, with an optional ReLU.

    Meanwhile the addresses from ``upcoming[0]`` to ``upcoming[1]`` are fetched into the cache.

    ``initial`` is ``out`` itself, one row that is repeated, or has no rows. ``left`` may have any
    strides; in the others, the items of a row are adjacent.
    """
    lanes = REGISTER_BYTES // out.itemsize
    column = np.intp(0)
    while column < out.shape[1]:
        count = out.shape[1] - column
        if count > 3 * lanes:  # Three are never split: a panel of one register runs at half speed.
            count = min(count, _TILE_REGISTERS * lanes)
        if count <= lanes:
            upcoming = _multiply_panel(
                zeros(out, _ONE), out, left, right, initial, column, count, upcoming, relu
            )
        elif count <= 2 * lanes:
            upcoming = _multiply_panel(
                zeros(out, _TWO), out, left, right, initial, column, count, upcoming, relu
            )
        elif count <= 3 * lanes:
            upcoming = _multiply_panel(
                zeros(out, _THREE), out, left, right, initial, column, count, upcoming, relu
            )
        else:
            upcoming = _multiply_panel(
                zeros(out, _FOUR), out, left, right, initial, column, count, upcoming, relu
            )
        column += count


@helper
def multiply(out: Array, left: Array, right: Array, initial: Array) -> None:
    multiply_fused(out, left, right, initial, (address(right), address(right)), False)
