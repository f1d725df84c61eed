"""The sparse half of a polynomial filter: the three-term recurrence and Clenshaw's sum."""

import numpy as np

from .buffers import CACHE_LINE, Array
from .fetch import touch
from .jit import helper
from .memory import address, copy, transpose
from .sparse_product import ROWS_PER_PASS, Matrix, Step, take_step
from .sweeps import Sweeps
from .team import Worker, parallel, share, wait_for_team

_SAMPLED_ENTRIES = 32
_MAX_READ_FIRST_BYTES = 3 << 20


@helper
def _row_at(pointers: Array, low: int, high: int, work: int) -> int:
    """The first row that has ``work`` before it, if each row and each entry counts as 1."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pointers[middle] + middle < work else (low, middle)
    return low


@helper
def own_rows(
    worker: Worker, pointers: Array, top: int, stride: int, start: int, stop: int
) -> tuple[int, int]:
    """The worker's part of the ``stride`` rows from ``top``, cut to ``start:stop``.

    Rows are shared by their entries, because of hubs. A row has the same worker in every order.
    """
    first, last = top, min(top + stride, len(pointers) - 1)
    if worker.team_size > 1:
        before = pointers[first] + first
        low, high = share(worker, pointers[last] + last - before)
        first, last = (
            _row_at(pointers, first, last, before + low),
            _row_at(pointers, first, last, before + high),
        )
    return max(first, start), min(last, stop)


@helper
def _reads_all_over(worker: Worker, matrix: Matrix, plane_bytes: int) -> bool:
    """Whether the worker reads the others' rows more than twice for each cache line of a plane.

    It is then quicker to read them in order first, above all if the cores share no cache.
    """
    pointers, neighbors, _, _ = matrix
    nodes = len(pointers) - 1
    first, last = own_rows(worker, pointers, np.intp(0), nodes, np.intp(0), nodes)
    entries, foreign = np.intp(pointers[last] - pointers[first]), 0
    if plane_bytes > _MAX_READ_FIRST_BYTES or entries < _SAMPLED_ENTRIES:
        return False
    for sample in range(_SAMPLED_ENTRIES):
        neighbor = neighbors[pointers[first] + entries * sample // _SAMPLED_ENTRIES]
        foreign += not first <= neighbor < last
    return bool(entries * foreign // _SAMPLED_ENTRIES > 2 * plane_bytes // CACHE_LINE)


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
    sweeps: Sweeps,
    chebyshev: bool,
    expand: bool,
) -> None:
    """Expand ``signals`` into ``planes[:, k] = T_k(matrix) @ signals``, or do the adjoint.

    The adjoint is Clenshaw's sum: ``signals = Σ T_k(matrix) @ planes[:, k]``, which overwrites
    ``planes``. ``T_k`` is Chebyshev's polynomial or else the k-th power.
    """
    groups, orders, nodes, pitch = planes.shape
    group_size = by_sample.shape[2]
    first_group, last_group = 0, groups
    if groups % worker.team_size == 0:  # A group of one's own needs no waiting.
        first_group, last_group = share(worker, groups)
        worker = Worker(0, 1, 0)
    plane_bytes = nodes * pitch * planes.itemsize
    is_read_first = sweeps.stride == nodes and _reads_all_over(worker, matrix, plane_bytes)

    for group in range(first_group, last_group):
        plane = planes[group]
        members = signals[group * group_size : (group + 1) * group_size]
        for front in range(sweeps.start, sweeps.stop, sweeps.stride):
            for done in range(orders):
                start = max(front - done * sweeps.lag, 0)
                stop = min(min(front + sweeps.stride, sweeps.stop) - done * sweeps.lag, nodes)
                if start >= stop:
                    continue
                tops = range(start - start % sweeps.stride, stop, sweeps.stride)
                if done:
                    wait_for_team(worker)
                    step = _describe_step(plane, done, chebyshev, expand, sweeps.is_scattered)
                    for line in range(0, plane_bytes if is_read_first else 0, CACHE_LINE):
                        touch(address(step.source) + line)
                    for top in tops:
                        first, last = own_rows(worker, matrix[0], top, sweeps.stride, start, stop)
                        take_step(matrix, step, first, last)
                if done == (0 if expand else orders - 1):
                    if done:  # Another thread may have had some of these rows.
                        wait_for_team(worker)
                    for top in tops:
                        first, last = own_rows(worker, matrix[0], top, sweeps.stride, start, stop)
                        _move_signals(plane[0], by_sample[group, 0], members, first, last, expand)
