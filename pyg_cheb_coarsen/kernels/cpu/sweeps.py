"""How the recurrence moves down a large graph whose neighbours have nearby numbers, as in a mesh.

All orders go down the rows together, each a *lag* behind the one that it reads, so the matrix comes
from memory only once. A *sweep* takes every order one *stride* of rows further. Such a stride of
rows, in all orders, is a *band*, and only a few bands are in use at any time.
"""

from typing import Any, NamedTuple

import numpy as np

from ..sparse import ROW_WINDOW
from .buffers import Array
from .planes import Layout
from .sparse_product import Matrix
from .team import Worker, parallel, share

_SWEEP_BYTES = 1 << 20  # What a thread touches in one order before it turns to the next.
_MAX_LAG_SWEEPS = 4  # An order that lags further would find nothing left in cache.
_CACHED_BYTES = 1 << 19  # Neighbours that lie further apart are worth asking for ahead.


class Sweeps(NamedTuple):
    """The first order goes from row ``start`` to ``stop``, ``stride`` rows at a time."""

    start: int
    stop: int
    stride: int
    lag: int  # How far each order is behind the one before it.
    is_scattered: bool  # A row's neighbours are unlikely to be in cache.


def _whole_windows(rows: int) -> int:
    """Rounded up. A window's rows are stored by length, so a sweep cannot stop inside one."""
    return rows + -rows % ROW_WINDOW


@parallel
def _measure_reach(
    worker: Worker, reaches: Array, pointers: Array, neighbors: Array, limit: int
) -> None:
    """How far any neighbour lies outside its row's window. Past ``limit``, the search ends."""
    nodes, reach = len(pointers) - 1, 0
    first, last = share(worker, -(-nodes // ROW_WINDOW))
    for row in range(first * ROW_WINDOW, last * ROW_WINDOW, ROW_WINDOW):
        lowest: Any = np.uint32(row)
        highest = lowest
        for entry in range(pointers[row], pointers[min(row + ROW_WINDOW, nodes)]):
            lowest, highest = min(lowest, neighbors[entry]), max(highest, neighbors[entry])
        reach = max(reach, row - lowest, highest + 1 - (row + ROW_WINDOW))
        if reach > limit:
            break
    reaches[worker.rank] = reach


def plan_sweeps(matrix: Matrix, layout: Layout, itemsize: int, threads: int) -> Sweeps:
    """The way down the whole graph. It is a single sweep if neighbours lie far apart."""
    nodes, row_bytes = layout.nodes, layout.pitch * itemsize
    touched_per_row = 3 * row_bytes + 8 * len(matrix[1]) // nodes
    threads_per_group = threads if layout.groups < threads else 1
    stride = _whole_windows((_SWEEP_BYTES // touched_per_row + 1) * threads_per_group)
    if nodes > (limit := _MAX_LAG_SWEEPS * stride):
        reaches = np.zeros(threads, np.int64)
        _measure_reach(threads, reaches, *matrix[:2], limit)
        if (lag := _whole_windows(int(reaches.max()))) <= limit:
            stop = nodes + (layout.orders - 1) * lag
            return Sweeps(0, stop, stride, lag, lag * row_bytes > _CACHED_BYTES)
    return Sweeps(0, nodes, nodes, 0, nodes * row_bytes > _CACHED_BYTES)


def live_rows(sweeps: Sweeps, orders: int) -> int:
    """A bound on the rows of an order that are in use at once.

    They are the band, the lead of the first order over the last, and one more lag for neighbours.
    It is rounded up to whole strides, so that a thread reuses the memory that it had before.
    """
    rows = sweeps.stride + orders * sweeps.lag
    return rows + -rows % sweeps.stride


def sweeps_for_band(sweeps: Sweeps, band: slice, nodes: int, expand: bool) -> Sweeps:
    """The part of ``sweeps`` to run for ``band``.

    An expansion runs ahead, until its last order has the band. A sum can only go as far as the
    caller has filled the planes, and catches up after the last band.
    """
    if sweeps.stride == nodes:
        return sweeps
    lead = sweeps.stop - nodes if expand else 0
    start = band.start + lead if band.start else 0
    return Sweeps(start, band.stop + lead if band.stop < nodes else sweeps.stop, *sweeps[2:])
