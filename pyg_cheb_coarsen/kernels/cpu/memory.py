"""Moving blocks of memory inside a kernel."""

from typing import Any

import numpy as np

from .buffers import Array
from .jit import helper
from .simd import REGISTER_BYTES, keep_rolled, length, load, store, transpose_tile, zeros


@helper
def _copy_with(like: Any, target: Array, source: Array) -> None:
    """The last vector of a row overlaps the one before it, which is far quicker than a mask."""
    count = length(like)
    last = source.shape[2] - count
    for index in range(len(source)):
        to, of = target[index], source[index]
        if not last:  # Rows of one vector get a loop with nothing else in it.
            for row in range(len(of)):
                keep_rolled()
                store(load(like, of, row, 0, count), to, row, 0, count)
            continue
        for row in range(len(of)):
            for column in range(0, last, count):
                keep_rolled()
                store(load(like, of, row, column, count), to, row, column, count)
            store(load(like, of, row, last, count), to, row, last, count)


@helper
def copy(target: Array, source: Array) -> None:
    """``target[:] = source`` for three axes, of which the last has adjacent items."""
    nbytes = source.shape[2] * source.itemsize
    if nbytes >= REGISTER_BYTES:
        _copy_with(zeros(source, REGISTER_BYTES), target, source)
    elif nbytes >= 32:
        _copy_with(zeros(source, 32), target, source)
    elif nbytes >= 16:
        _copy_with(zeros(source, 16), target, source)
    elif nbytes >= 8:
        _copy_with(zeros(source, 8), target, source)
    elif nbytes:
        _copy_with(zeros(source, 4), target, source)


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
