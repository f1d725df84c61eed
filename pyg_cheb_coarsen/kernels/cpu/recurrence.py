"""The sparse half of a polynomial filter: the three-term recurrence and Clenshaw's sum."""

from typing import Any

import numpy as np

from .buffers import CACHE_LINE, Array
from .jit import helper
from .memory import address, copy
from .planes import ROW_BYTES
from .simd import (
    REGISTER_BYTES,
    fma,
    keep_rolled,
    length,
    load,
    prefetch,
    size_in_bytes,
    store,
    zeros,
)
from .team import Worker, parallel, share, wait_for_team

_ONE, _TWO, _THREE, _FOUR = (count * REGISTER_BYTES for count in (1, 2, 3, 4))
_ROWS_PER_PASS = 64  # Rows wider than a vector take several passes, over rows still in cache.
_CACHED_BYTES = 1 << 19  # In larger planes, waiting for memory costs more than asking ahead.
_ENTRIES_AHEAD = 48


@helper
def _step_columns(zero: Any, matrix: Any, step: Any, start: int, stop: int, column: int) -> None:
    # Indices are unsigned throughout, or numba would test each for being negative.
    pointers, neighbors, values = matrix
    target, source, earlier, scale, subtract, accumulate = step
    count, one, entry = length(zero), np.uintp(1), np.uintp(pointers[start])
    first_column = address(source) + column * source.itemsize
    is_large = len(source) * source.strides[0] > _CACHED_BYTES
    fetch_until = np.uintp(max(len(neighbors) - _ENTRIES_AHEAD, 0) if is_large else 0)
    for row in range(np.uintp(start), np.uintp(stop)):
        product, end = zero, pointers[row + one]
        while entry < end:
            keep_rolled()
            if entry < fetch_until:
                ahead = (
                    first_column + neighbors[entry + np.uintp(_ENTRIES_AHEAD)] * source.strides[0]
                )
                for offset in range(0, size_in_bytes(zero), CACHE_LINE):
                    prefetch(ahead + offset)
            neighbor = load(zero, source, neighbors[entry], column, count)
            product, entry = fma(values[entry], neighbor, product), entry + one
        rest = load(zero, target, row, column, count) if accumulate else zero
        if subtract:
            rest = fma(-1, load(zero, earlier, row, column, count), rest)
        store(fma(scale, product, rest), target, row, column, count)


@helper
def _step(matrix: Any, step: Any, first: int, last: int) -> None:
    """``target = scale * matrix @ source [- earlier] [+ target]`` on rows ``first:last``."""
    target = step[0]
    for start in range(first, last, _ROWS_PER_PASS):
        stop = min(start + _ROWS_PER_PASS, last)
        for column in range(0, target.shape[1], ROW_BYTES // target.itemsize):
            nbytes = (target.shape[1] - column) * target.itemsize
            if nbytes >= _FOUR:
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


@helper
def _row_at(pointers: Array, work: int) -> int:
    """The first row that has ``work`` before it, if each row and each entry counts as 1."""
    low, high = 0, len(pointers) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pointers[middle] + middle < work else (low, middle)
    return low


@helper
def _move_signals(by_sample: Array, signals: Array, first: int, last: int, inward: bool) -> None:
    for start in range(first, last, _ROWS_PER_PASS):
        stop = min(start + _ROWS_PER_PASS, last)
        inside, outside = by_sample[: len(signals), start:stop], signals[:, start:stop]
        target, source = (inside, outside) if inward else (outside, inside)
        copy(target, source)


@parallel
def recur(
    worker: Worker,
    planes: Array,
    by_sample: Array,
    signals: Array,
    pointers: Array,
    neighbors: Array,
    values: Array,
    chebyshev: bool,
    expand: bool,
) -> None:
    """Expand ``signals`` into ``planes[:, k] = T_k(matrix) @ signals``, or do the adjoint.

    The adjoint is Clenshaw's sum: ``signals = Σ T_k(matrix) @ planes[:, k]``, which overwrites
    ``planes``. ``T_k`` is Chebyshev's polynomial or else the k-th power.
    """
    matrix = (pointers, neighbors, values)
    groups, orders, nodes, pitch = planes.shape
    group_size = by_sample.shape[2]
    if groups % worker.team_size == 0:  # A group of one's own needs no waiting.
        (first_group, last_group), first, last = share(worker, groups), 0, nodes
        worker = Worker(0, 1, 0)
    else:  # Rows are shared by their entries, because of hubs.
        first_group, last_group = 0, groups
        work_before, work_after = share(worker, len(neighbors) + nodes)
        first, last = _row_at(pointers, work_before), _row_at(pointers, work_after)

    for group in range(first_group, last_group):
        plane = planes[group]
        members = signals[group * group_size : (group + 1) * group_size]
        if expand:
            for row in range(first, last):
                for column in range(len(members) * signals.shape[2], pitch):
                    plane[0, row, column] = 0
            _move_signals(by_sample[group, 0], members, first, last, expand)
        for done in range(1, orders):
            wait_for_team(worker)
            order, direction = (done, -1) if expand else (orders - 1 - done, 1)
            source, subtract = order + direction, chebyshev and done > 1
            earlier = source + direction if subtract else source
            scale = 2 if chebyshev and max(order, source) > 1 else 1
            step = (plane[order], plane[source], plane[earlier], scale, subtract, not expand)
            _step(matrix, step, first, last)
        if not expand:
            _move_signals(by_sample[group, 0], members, first, last, expand)
