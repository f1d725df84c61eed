"""The sparse half of a polynomial filter: the three-term recurrence and Clenshaw's sum.

On a large graph whose neighbours have nearby numbers, such as a mesh, all orders move down the rows
together, each a little behind the one that it reads. The matrix then comes from memory only once.
"""

from typing import Any

import numpy as np

from ..sparse import ROW_WINDOW
from .buffers import CACHE_LINE, Array
from .jit import helper
from .memory import copy, transpose
from .sparse_product import ROWS_PER_PASS, Matrix, Step, take_step
from .team import Worker, parallel, share, wait_for_team

_CACHED_BYTES = 1 << 19  # Neighbours that lie further apart are worth asking for ahead.
_SWEEP_BYTES = 1 << 20  # What a thread touches in one order before it turns to the next.
_MAX_LAG_SWEEPS = 4  # An order that lags further would find nothing left in cache.


def allocate_counters(threads: int, orders: int) -> Array:
    """For each thread, the rows finished in each order, and then its reach."""
    return np.empty((threads, orders + CACHE_LINE // 8), np.int64)


@helper
def _whole_windows(rows: int) -> int:
    """Only at a window's end are the rows that are stored so far also the first rows."""
    return rows + -rows % ROW_WINDOW


@helper
def _row_at(pointers: Array, low: int, high: int, work: int) -> int:
    """The first row that has ``work`` before it, if each row and each entry counts as 1."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pointers[middle] + middle < work else (low, middle)
    return low


@helper
def _share_rows(worker: Worker, pointers: Array, start: int, stop: int) -> tuple[int, int]:
    """The worker's part of ``start:stop``. Rows are shared by their entries, because of hubs."""
    if worker.team_size == 1:
        return start, stop
    before = pointers[start] + start
    low, high = share(worker, pointers[stop] + stop - before)
    return (
        _row_at(pointers, start, stop, before + low),
        _row_at(pointers, start, stop, before + high),
    )


@helper
def _team_reach(worker: Worker, matrix: Matrix, reaches: Array, start: int, stop: int) -> int:
    """A bound on how many rows past its own a row of ``start:stop`` reads."""
    pointers, neighbors, _, _ = matrix
    first, last = _share_rows(worker, pointers, start, stop)
    reach = 0
    for row in range(first, last, ROWS_PER_PASS):
        furthest: Any = np.uint32(0)
        for entry in range(pointers[row], pointers[min(row + ROWS_PER_PASS, last)]):
            furthest = max(furthest, neighbors[entry])
        reach = max(reach, furthest - row)
    reaches[worker.rank] = reach
    wait_for_team(worker)
    for other in reaches[: worker.team_size]:
        reach = max(reach, other)
    return reach


@helper
def _move_signals(
    plane: Array, by_sample: Array, signals: Array, first: int, last: int, inward: bool
) -> None:
    for start in range(first, last, ROWS_PER_PASS):
        stop = min(start + ROWS_PER_PASS, last)
        for padding in range(len(signals) * signals.shape[2], plane.shape[1] if inward else 0):
            for row in range(start, stop):
                plane[row, padding] = 0
        inside, outside = by_sample[: len(signals), start:stop], signals[:, start:stop]
        if signals.shape[2] > 1:
            copy(inside if inward else outside, outside if inward else inside)
        else:
            by_node, rows = inside[:, :, 0].T, outside[:, :, 0]
            transpose(by_node if inward else rows, rows if inward else by_node)


@helper
def _describe_step(
    plane: Array, done: int, chebyshev: bool, expand: bool, is_scattered: bool
) -> Step:
    """The step that follows ``done`` finished orders."""
    order, direction = (done, -1) if expand else (len(plane) - 1 - done, 1)
    source, subtract = order + direction, chebyshev and done > 1
    earlier = source + direction if subtract else source
    scale = 2 if chebyshev and max(order, source) > 1 else 1
    planes = plane[order], plane[source], plane[earlier]
    return Step(*planes, scale, subtract, not expand, is_scattered)


@parallel
def recur(
    worker: Worker,
    planes: Array,
    by_sample: Array,
    signals: Array,
    matrix: Matrix,
    counters: Array,
    chebyshev: bool,
    expand: bool,
) -> None:
    """Expand ``signals`` into ``planes[:, k] = T_k(matrix) @ signals``, or do the adjoint.

    The adjoint is Clenshaw's sum: ``signals = Σ T_k(matrix) @ planes[:, k]``, which overwrites
    ``planes``. ``T_k`` is Chebyshev's polynomial or else the k-th power.
    """
    pointers, neighbors, _, _ = matrix
    groups, orders, nodes, pitch = planes.shape
    group_size, row_bytes = by_sample.shape[2], pitch * planes.itemsize
    finished, reaches = counters[worker.rank], counters[:, orders]  # Its own, and everyone's.
    first_group, last_group = 0, groups
    if groups % worker.team_size == 0:  # A group of one's own needs no waiting.
        first_group, last_group = share(worker, groups)
        worker, reaches = Worker(0, 1, 0), reaches[worker.rank :]
    touched_per_row = 3 * row_bytes + 8 * len(neighbors) // nodes
    stride = _whole_windows((_SWEEP_BYTES // touched_per_row + 1) * worker.team_size)
    max_lag = _MAX_LAG_SWEEPS * stride

    for group in range(first_group, last_group):
        plane = planes[group]
        members = signals[group * group_size : (group + 1) * group_size]
        for order in range(orders):
            finished[order] = 0
        # In each sweep, order k goes up to row `front - k * lag`. In the last, all go to the end.
        front: Any = np.intp(0)
        lag = 0
        while front < nodes:
            if nodes <= max_lag:
                front = lag = nodes
            else:
                ahead = min(front + stride, nodes)
                lag = max(lag, _whole_windows(_team_reach(worker, matrix, reaches, front, ahead)))
                front = ahead if lag <= max_lag else nodes
            for done in range(orders):
                stop = nodes if front == nodes else max(front - done * lag, finished[done])
                first, last = _share_rows(worker, pointers, finished[done], stop)
                finished[done] = stop
                if done:
                    wait_for_team(worker)
                    is_scattered = lag * row_bytes > _CACHED_BYTES
                    step = _describe_step(plane, done, chebyshev, expand, is_scattered)
                    take_step(matrix, step, first, last)
                if done == (0 if expand else orders - 1):
                    if done:  # Another thread may have had some of these rows.
                        wait_for_team(worker)
                    _move_signals(plane[0], by_sample[group, 0], members, first, last, expand)
            wait_for_team(worker)  # No one may still be reading `reaches`.
