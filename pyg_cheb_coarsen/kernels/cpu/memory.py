"""Moving blocks of memory inside a kernel."""

from typing import Any

import numpy as np

from .buffers import Array
from .jit import helper
from .simd import REGISTER_BYTES, keep_rolled, length, load, store, transpose_tile, zeros


@helper
def _copy_columns(like: Any, target: Array, source: Array, first: int) -> int:
    """Copy as many whole vectors of columns as fit from ``first`` on. Returns the next column."""
    count = length(like)
    last = source.shape[2] - (source.shape[2] - first) % count
    for index in range(len(source) if last > first else 0):
        to, of = target[index], source[index]
        if last - first == count:  # A loop over so few columns would cost more than the copy.
            for row in range(len(of)):
                keep_rolled()
                store(load(like, of, row, first, count), to, row, first, count)
            continue
        for row in range(len(of)):
            for column in range(first, last, count):
                keep_rolled()
                store(load(like, of, row, column, count), to, row, column, count)
    return last


@helper
def copy(target: Array, source: Array) -> None:
    """``target[:] = source`` for three axes, of which the last has adjacent items.

    Ever narrower vectors take what is left: on short rows that is far quicker than masks.
    """
    done = _copy_columns(zeros(source, REGISTER_BYTES), target, source, np.intp(0))
    done = _copy_columns(zeros(source, 32), target, source, done)
    done = _copy_columns(zeros(source, 16), target, source, done)
    done = _copy_columns(zeros(source, 8), target, source, done)
    _copy_columns(zeros(source, 4), target, source, done)


@helper
def transpose(target: Array, source: Array) -> None:
    """``target[:] = source.T``. In both, the items of a row are adjacent."""
    (rows, columns), side = source.shape, REGISTER_BYTES // source.itemsize
    if min(rows, columns) < side:
        for row in range(rows):
            for column in range(columns):
                keep_rolled()
                target[column, row] = source[row, column]
        return
    for row in range(0, rows, side):
        for column in range(0, columns, side):  # The last tile overlaps the one before it.
            transpose_tile(target, source, min(row, rows - side), min(column, columns - side))


@helper
def address(array: Array) -> np.intp:
    return np.intp(array.ctypes.data)
