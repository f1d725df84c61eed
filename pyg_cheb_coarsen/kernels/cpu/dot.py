"""The product with a transposed factor, as a dense layer's weights are.

The lanes lie along the rows of both factors and are added up at the end. So nothing is transposed,
and no lane is idle however few the samples or outputs are.
"""

from typing import Any

import numpy as np

from .buffers import Array
from .fetch import prefetch
from .jit import helper, inlined
from .matmul import TILE_REGISTERS, TILE_ROWS, next_five
from .memory import address
from .simd import (
    REGISTER_BYTES,
    fma,
    keep_rolled,
    lane_sums,
    length,
    load,
    load_rows,
    store,
    zeros,
)

_WEIGHT_ROWS = min(TILE_REGISTERS, REGISTER_BYTES // 8)  # Their totals must fit one register.
_TILE_BYTES = _WEIGHT_ROWS * REGISTER_BYTES


@helper
def _add_to(out: Array, row: int, column: int, sums: Any) -> None:
    totals, count = lane_sums(sums), out.shape[1] - column
    store(fma(1, load(totals, out, row, column, count), totals), out, row, column, count)


@inlined
def _add_columns(
    sums: Any, x: Array, rows: Any, height: int, weight: Array, column: int, count: int
) -> Any:
    """Add one register's worth of columns to the sums of a tile, which has ``height`` rows."""
    sum0, sum1, sum2, sum3, sum4, sum5 = sums
    register, weights = zeros(x, REGISTER_BYTES), load_rows(sum0, weight, column, count)
    if height > 2:
        sum2 = fma(load(register, x, rows[2], column, count), weights, sum2)
        sum3 = fma(load(register, x, rows[3], column, count), weights, sum3)
        sum4 = fma(load(register, x, rows[4], column, count), weights, sum4)
        sum5 = fma(load(register, x, rows[5], column, count), weights, sum5)
    sum0 = fma(load(register, x, rows[0], column, count), weights, sum0)
    sum1 = fma(load(register, x, rows[1], column, count), weights, sum1)
    return sum0, sum1, sum2, sum3, sum4, sum5


@helper
def add_dot_products(out: Array, x: Array, weight: Array) -> None:
    """``out += x @ weight.T``. ``x`` is in cache, and ``weight`` passes by once."""
    zero, lanes = zeros(x, _TILE_BYTES), length(zeros(x, REGISTER_BYTES))
    columns, last = x.shape[1], np.uintp(len(x) - 1)
    whole = columns - columns % lanes
    for first in range(0, len(weight), _WEIGHT_ROWS):
        rows = weight[first:]
        for tile, top in enumerate(range(0, len(x), TILE_ROWS)):
            # Each tile fetches one of the next rows. After the last come the next columns.
            upcoming = first + _WEIGHT_ROWS + min(tile, _WEIGHT_ROWS - 1)
            laps, upcoming = divmod(upcoming, len(weight))
            ahead = address(weight[upcoming]) + laps * columns * x.itemsize
            height, row0 = len(x) - top, np.uintp(top)
            factors = x, (row0, *next_five(row0, last)), height, rows
            sums = zero, zero, zero, zero, zero, zero
            for column in range(0, whole, lanes):
                keep_rolled()
                prefetch(ahead + column * x.itemsize)
                sums = _add_columns(sums, *factors, column, lanes)
            if whole < columns:  # Apart, so that the loop tests for no mask.
                sums = _add_columns(sums, *factors, whole, columns - whole)
            sum0, sum1, sum2, sum3, sum4, sum5 = sums
            _add_to(out, top, first, sum0)
            if height > 1:
                _add_to(out, top + 1, first, sum1)
            if height > 2:
                _add_to(out, top + 2, first, sum2)
            if height > 3:
                _add_to(out, top + 3, first, sum3)
            if height > 4:
                _add_to(out, top + 4, first, sum4)
            if height > 5:
                _add_to(out, top + 5, first, sum5)
