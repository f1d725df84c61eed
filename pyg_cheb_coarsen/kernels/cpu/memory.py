"""Moving blocks of memory inside a kernel."""

import numpy as np

from .buffers import Array
from .jit import helper
from .simd import REGISTER_BYTES, keep_rolled, length, load, store, zeros


@helper
def copy(target: Array, source: Array) -> None:
    """``target[:] = source`` for three axes, of which the last has adjacent items."""
    outer, rows, width = source.shape
    vector = zeros(source, REGISTER_BYTES)
    for index in range(outer):
        to, of = target[index], source[index]
        if width == 1:
            for row in range(rows):
                to[row, 0] = of[row, 0]
            continue
        for column in range(0, width, length(vector)):
            for row in range(rows):
                keep_rolled()
                count = width - column
                store(load(vector, of, row, column, count), to, row, column, count)


@helper
def address(array: Array) -> np.intp:
    return np.intp(array.ctypes.data)
