"""A dense layer's gradients for so few samples that moving the weights is all the cost.

Nothing is packed. The weights pass by once, in strips that are long enough to be fetched ahead.
"""

from typing import Any

from .buffers import Array, aligned, empty
from .dense import WORK_PER_WEIGHT
from .jit import helper
from .simd import REGISTER_BYTES, fma, length, load, store, zeros
from .team import Worker, parallel, share, team_size

_MAX_ROWS = 8
_MIN_COLUMNS = 1024
_STRIP = 4096  # Columns. The samples' part of a strip stays in cache.
_STREAMS = 12  # A CPU follows only so many rows at once.
_WIDE_BYTES = 4 * REGISTER_BYTES


def fits(rows: int, columns: int) -> bool:
    return rows <= _MAX_ROWS and columns >= _MIN_COLUMNS


@helper
def _combine_rows(
    zero: Any, out: Array, factors: Array, rows: Array, start: int, stop: int, adding: bool
) -> None:
    """Set the columns ``start:stop`` of ``out[0]`` to those of ``factors @ rows``, or add them."""
    for column in range(start, stop, length(zero)):
        count = stop - column
        total = load(zero, out, 0, column, count) if adding else zero
        for row in range(len(rows)):
            total = fma(factors[row], load(zero, rows, row, column, count), total)
        store(total, out, 0, column, count)


@parallel
def _thin_product(worker: Worker, out: Array, left: Array, right: Array) -> None:
    wide, narrow = zeros(out, _WIDE_BYTES), zeros(out, REGISTER_BYTES)
    first, last = share(worker, out.shape[1])
    for start in range(first, last, _STRIP):
        stop = min(start + _STRIP, last)
        tail = stop - (stop - start) % length(wide)
        for done in range(0, len(right), _STREAMS):
            rows = right[done : done + _STREAMS]
            for row in range(len(out)):
                _combine_rows(wide, out[row:], left[row, done:], rows, start, tail, done > 0)
                _combine_rows(narrow, out[row:], left[row, done:], rows, tail, stop, done > 0)


def product(left: Array, right: Array, flip: bool) -> Array:
    """``left @ right``, or ``left.T @ right``."""
    left = aligned(left.T) if flip else left
    out = empty((len(left), right.shape[1]), left.dtype)
    _thin_product(team_size(WORK_PER_WEIGHT * max(out.size, right.size)), out, left, right)
    return out
