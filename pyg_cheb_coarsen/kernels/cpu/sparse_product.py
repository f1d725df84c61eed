"""The product of a CSR matrix and dense rows."""

from typing import Any, NamedTuple

import numpy as np

from ..sparse import ROW_WINDOW
from .buffers import Array
from .fetch import claim_vector, prefetch_vector
from .jit import helper
from .simd import (
    REGISTER_BYTES,
    fma,
    keep_rolled,
    length,
    load,
    size_in_bytes,
    store,
    zeros,
)

Matrix = tuple[Array, Array, Array, Array]  # One side of a `SparseMatrix`.
ROWS_PER_PASS = 64  # Rows wider than a vector take several passes, over rows still in cache.
_ONE, _TWO, _THREE, _FOUR = (count * REGISTER_BYTES for count in (1, 2, 3, 4))
PASS_BYTES = min(8 * REGISTER_BYTES, 256)  # Of a row, summed in one pass over its entries.
_ENTRIES_AHEAD = 48
_FETCHED_BYTES = 32  # Shorter rows share a cache line with too many others.
_PAIRED_BYTES = _TWO  # Up to here, a single sum would spend its time waiting for itself.
_LONG_ROW = 12  # The CPU overlaps the sums of shorter rows.


class Step(NamedTuple):
    """``target = scale * matrix @ source [- earlier] [+ target]``.

    Rows are whole registers, or else adjacent and of one of the planes' short sizes.
    """

    target: Array
    source: Array
    earlier: Array
    scale: int
    subtract: bool
    accumulate: bool
    is_scattered: bool  # A row's neighbours are unlikely to be in cache.


@helper
def _place(zero: Any, row: Any, column: int) -> tuple[Any, Any]:
    """Where a vector lies. A short one is a whole row, which spares the CPU a multiplication."""
    if size_in_bytes(zero) < REGISTER_BYTES:
        return 0, np.intp(row) * length(zero)
    return np.intp(row), column


@helper
def _load_row(zero: Any, matrix: Array, row: Any, column: int) -> Any:
    top, left = _place(zero, row, column)
    return load(zero, matrix, top, left, length(zero))


@helper
def _step_columns(
    zero: Any, matrix: Matrix, step: Step, start: int, stop: int, column: int
) -> None:
    # Indices are unsigned throughout, or numba would test each for being negative.
    pointers, neighbors, values, rows = matrix
    target, source, earlier, scale, subtract, accumulate, is_scattered = step
    count, one, entry = length(zero), np.uintp(1), np.uintp(pointers[start])
    is_narrow = size_in_bytes(zero) <= _PAIRED_BYTES
    upcoming = neighbors[_ENTRIES_AHEAD:]
    # On single numbers the loop is so short that the CPU looks far enough ahead by itself.
    fetch_until = np.uintp(max(len(upcoming) - 1, 0) if is_scattered and count > 1 else 0)
    for index in range(np.uintp(start), np.uintp(stop)):
        product, end = zero, pointers[index + one]
        # Only the loop over pairs fetches narrow rows ahead, so it then takes short rows too.
        if is_narrow and (end < fetch_until or end > entry + np.uintp(_LONG_ROW)):
            second = zero
            while entry + one < end:
                keep_rolled()
                if entry < fetch_until:
                    prefetch_vector(zero, source, upcoming[entry], column)
                    prefetch_vector(zero, source, upcoming[entry + one], column)
                neighbor = _load_row(zero, source, np.uintp(neighbors[entry]), column)
                product = fma(values[entry], neighbor, product)
                neighbor = _load_row(zero, source, np.uintp(neighbors[entry + one]), column)
                second = fma(values[entry + one], neighbor, second)
                entry += one + one
            product = fma(1, second, product)
            if entry < fetch_until:  # For an odd entry at the end.
                prefetch_vector(zero, source, upcoming[entry], column)
        while entry < end:
            keep_rolled()
            if not is_narrow and entry < fetch_until:
                prefetch_vector(zero, source, upcoming[entry], column)
            neighbor = _load_row(zero, source, np.uintp(neighbors[entry]), column)
            product, entry = fma(values[entry], neighbor, product), entry + one
        if size_in_bytes(zero) >= _FETCHED_BYTES:  # Or the CPU would wait to write each row.
            claim_vector(zero, target, index + np.uintp(ROW_WINDOW), column)
            if subtract:
                prefetch_vector(zero, earlier, index + np.uintp(ROW_WINDOW), column)
        row = np.uintp(rows[index]) if len(rows) else index
        rest = _load_row(zero, target, row, column) if accumulate else zero
        if subtract:
            rest = fma(-1, _load_row(zero, earlier, row, column), rest)
        top, left = _place(zero, row, column)
        store(fma(scale, product, rest), target, top, left, count)


@helper
def take_step(matrix: Matrix, step: Step, first: int, last: int) -> None:
    """Compute the rows that are stored at ``first:last``."""
    target = step.target
    height = ROWS_PER_PASS if target.shape[1] * target.itemsize > _FOUR else len(target)
    for start in range(first, last, height):
        stop = min(start + height, last)
        column = np.intp(0)
        while column < target.shape[1]:
            nbytes = (target.shape[1] - column) * target.itemsize
            if nbytes >= PASS_BYTES:
                _step_columns(zeros(target, PASS_BYTES), matrix, step, start, stop, column)
            elif nbytes >= _FOUR:
                _step_columns(zeros(target, _FOUR), matrix, step, start, stop, column)
            elif nbytes == _THREE:
                _step_columns(zeros(target, _THREE), matrix, step, start, stop, column)
            elif nbytes == _TWO:
                _step_columns(zeros(target, _TWO), matrix, step, start, stop, column)
            elif nbytes == _ONE:
                _step_columns(zeros(target, _ONE), matrix, step, start, stop, column)
            elif nbytes == 32:
                _step_columns(zeros(target, 32), matrix, step, start, stop, column)
            elif nbytes == 16:
                _step_columns(zeros(target, 16), matrix, step, start, stop, column)
            elif nbytes == 8:
                _step_columns(zeros(target, 8), matrix, step, start, stop, column)
            else:
                _step_columns(zeros(target, 4), matrix, step, start, stop, column)
            column += (PASS_BYTES if nbytes >= PASS_BYTES else _FOUR) // target.itemsize
