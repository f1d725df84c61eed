"""Memory that a product fetches into the cache, bit by bit, for the work after it."""

from typing import NamedTuple

import numpy as np

from .buffers import CACHE_LINE, Array
from .jit import helper
from .memory import address


class Lookahead(NamedTuple):
    """The addresses from ``line`` to ``end``, and then ``runs`` more runs of ``extent`` bytes."""

    line: int
    end: int
    runs: int
    extent: int
    stride: int  # From one run to the next.
    products: int  # How many share the fetching.


@helper
def runs_from(start: int, count: int, extent: int, stride: int, products: int) -> Lookahead:
    return Lookahead(start, start + extent - 1, count - 1, extent, stride, products)


@helper
def rows_of(matrix: Array) -> Lookahead:
    extent = matrix.shape[1] * matrix.itemsize
    return runs_from(address(matrix), len(matrix), extent, matrix.strides[0], np.intp(1))


@helper
def nothing_after(matrix: Array) -> Lookahead:
    return rows_of(matrix[:1, :1])


@helper
def pace(ahead: Lookahead, tiles: int, steps: int) -> int:
    """The bytes to fetch at each of a tile's ``steps``. A burst would stall the product."""
    tiles_per_run = max(tiles * ahead.products // (max(ahead.runs, 0) + 1), 1)
    return min(ahead.extent // max(tiles_per_run * steps, 1) + 1, CACHE_LINE)


@helper
def resume_at(ahead: Lookahead, line: int) -> Lookahead:
    """What is left when all before ``line`` is fetched."""
    _, end, runs, extent, stride, products = ahead
    if line < end or runs <= 0:
        return Lookahead(line, end, runs, extent, stride, products)
    return runs_from(end + 1 - extent + stride, runs, extent, stride, products)
