"""The dense product of small blocks, which every fused kernel is built from."""

from typing import Any

import numpy as np

from .buffers import Array
from .factor import Scattered, column_offset, read, row_address
from .fetch import prefetch
from .jit import helper
from .lookahead import Lookahead, nothing_after, pace, resume_at
from .simd import (
    REGISTER_BYTES,
    REGISTER_COUNT,
    fma,
    keep_rolled,
    load,
    size_in_bytes,
    store,
    where_positive,
    zeros,
)

TILE_ROWS = 6
# Six rows of sums, one row of the right factor and one broadcast must fit in the registers.
TILE_REGISTERS = (REGISTER_COUNT - 1) // (TILE_ROWS + 1)
_ONE, _TWO, _THREE = (count * REGISTER_BYTES for count in (1, 2, 3))
_WIDEST = max(TILE_REGISTERS * REGISTER_BYTES, _THREE)  # Each width is compiled, used or not.
# What becomes of the product p: p + other, relu(p + other), or p where other is positive.
ADD, RELU, GATE = np.arange(3, dtype=np.intp)


@helper
def _relu(vector: Any) -> Any:
    return where_positive(vector, vector)


@helper
def next_five(row: Any, last: Any) -> Any:
    """Past the end, the last row is computed again: that is cheaper than a second loop."""
    one = np.uintp(1)
    row1 = min(row + one, last)
    row2 = min(row1 + one, last)
    row3 = min(row2 + one, last)
    row4 = min(row3 + one, last)
    return row1, row2, row3, row4, min(row4 + one, last)


@helper
def _combine(product: Any, other: Any, finish: int) -> Any:
    return where_positive(other, product) if finish == GATE else fma(1, other, product)


@helper
def _multiply_panel(
    zero: Any,
    out: Array,
    left: Array | Scattered,
    right: Array,
    other: Array,
    column: int,
    count: int,
    ahead: Lookahead,
    advance: int,
    finish: int,
) -> Lookahead:
    """``count`` columns of the product, four or six rows at a time, with the sums in registers."""
    has_room = size_in_bytes(zero) <= TILE_REGISTERS * REGISTER_BYTES
    is_narrow = size_in_bytes(zero) <= _TWO  # Then the choice would cost more than it saves.
    # Unsigned, or numba would test each row for being negative.
    row0, rows, last = np.uintp(0), np.uintp(len(out)), np.uintp(len(out) - 1)
    while row0 < rows:
        remaining = np.intp(rows - row0)
        is_tall = is_narrow or (has_room and (remaining > 8 or 4 < remaining <= TILE_ROWS))
        row1, row2, row3, row4, row5 = next_five(row0, last)
        left0, left1 = row_address(left, row0), row_address(left, row1)
        left2, left3 = row_address(left, row2), row_address(left, row3)
        left4, left5 = row_address(left, row4), row_address(left, row5)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
        line, stride = ahead.line, advance if ahead.line < ahead.end else 0
        for inner in range(len(right)):
            keep_rolled()
            prefetch(line)
            line += stride
            vector, at = load(zero, right, inner, column, count), column_offset(left, inner)
            if is_tall:  # First, or LLVM moves the others' sums past it and runs out of registers.
                sum4 = fma(read(out, left4, at), vector, sum4)
                sum5 = fma(read(out, left5, at), vector, sum5)
            sum0 = fma(read(out, left0, at), vector, sum0)
            sum1 = fma(read(out, left1, at), vector, sum1)
            sum2 = fma(read(out, left2, at), vector, sum2)
            sum3 = fma(read(out, left3, at), vector, sum3)
        ahead = resume_at(ahead, line)
        # Added last: a running total over many blocks would round their small terms away.
        if len(other):
            step = np.uintp(len(other) > 1)
            sum0 = _combine(sum0, load(zero, other, step * row0, column, count), finish)
            sum1 = _combine(sum1, load(zero, other, step * row1, column, count), finish)
            sum2 = _combine(sum2, load(zero, other, step * row2, column, count), finish)
            sum3 = _combine(sum3, load(zero, other, step * row3, column, count), finish)
            sum4 = _combine(sum4, load(zero, other, step * row4, column, count), finish)
            sum5 = _combine(sum5, load(zero, other, step * row5, column, count), finish)
        if finish == RELU:
            sum0, sum1, sum2 = _relu(sum0), _relu(sum1), _relu(sum2)
            sum3, sum4, sum5 = _relu(sum3), _relu(sum4), _relu(sum5)
        store(sum0, out, row0, column, count)
        store(sum1, out, row1, column, count)
        store(sum2, out, row2, column, count)
        store(sum3, out, row3, column, count)
        if is_tall:
            store(sum4, out, row4, column, count)
            store(sum5, out, row5, column, count)
        row0 += np.uintp(TILE_ROWS if is_tall else 4)
    return ahead


@helper
def multiply_fused(
    out: Array, left: Array | Scattered, right: Array, other: Array, ahead: Lookahead, finish: int
) -> Lookahead:
    """``out = left @ right``, joined with ``other`` as ``finish`` says.

    Meanwhile ``ahead`` is fetched into the cache. Returns what is left of it.

    ``other`` is ``out`` itself, one row that is repeated, or has no rows. ``left`` may have any
    strides; in the others, the items of a row are adjacent.
    """
    lanes = REGISTER_BYTES // out.itemsize
    tiles = -(-len(out) // TILE_ROWS) * -(-out.shape[1] // (TILE_REGISTERS * lanes))
    column, advance = np.intp(0), pace(ahead, tiles, len(right))
    while column < out.shape[1]:
        count = out.shape[1] - column
        if count > 3 * lanes:  # Never leave one register: its panel would run at half speed.
            leaves_one = TILE_REGISTERS * lanes < count <= (TILE_REGISTERS + 1) * lanes
            count = min(count, (TILE_REGISTERS - leaves_one) * lanes)
        panel = out, left, right, other, column, count, ahead, advance, finish
        if count <= lanes:
            ahead = _multiply_panel(zeros(out, _ONE), *panel)
        elif count <= 2 * lanes:
            ahead = _multiply_panel(zeros(out, _TWO), *panel)
        elif count <= 3 * lanes:
            ahead = _multiply_panel(zeros(out, _THREE), *panel)
        else:
            ahead = _multiply_panel(zeros(out, _WIDEST), *panel)
        column += count
    return Lookahead(*ahead[:-1], ahead.products - 1)


@helper
def multiply(out: Array, left: Array, right: Array, initial: Array) -> None:
    """``out = left @ right + initial``."""
    multiply_fused(out, left, right, initial, nothing_after(right), ADD)
