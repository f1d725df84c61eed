"""Allocation and copying."""

import math
from typing import Any

import numpy as np

from .jit import helper
from .simd import REGISTER_BYTES, length, load, store, zeros

Array = Any  # A NumPy array in Python, and numba's view of one in a kernel.
CACHE_LINE = 64


def empty(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array that starts on a cache line.

    NumPy asks for huge pages, so touching a large one first is ten times cheaper than in torch.
    """
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def scratch(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array whose rows are an odd number of cache lines, so that columns spread over the cache."""
    per_line = CACHE_LINE // dtype.itemsize
    pitch = (-(-shape[-1] // per_line) | 1) * per_line
    return empty((*shape[:-1], pitch), dtype)[..., : shape[-1]]


def aligned(array: Array) -> Array:
    """A contiguous copy that starts on a cache line."""
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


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
        for row in range(rows):
            for column in range(0, width, length(vector)):
                count = width - column
                store(load(vector, of, row, column, count), to, row, column, count)
