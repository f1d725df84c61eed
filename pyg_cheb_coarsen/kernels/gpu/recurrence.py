"""The sparse recurrence over a stack of planes, and Clenshaw's sum, which runs it backwards."""

import math

import triton
import triton.language as tl
from torch import Tensor

from ..sparse import SparseMatrix
from .launch import launch
from .long_rows import PIECE, SHORT_ROW, pieces_of
from .phases import finish_task, take_task, wait_for_tasks

_TILE = 1024
_MAX_COLUMNS = 128
_UNROLL = 4
_WARPS = 4
_MAX_CHAINED_TASKS = 2048  # A larger step hides the cost of its launch.


@triton.jit
def _gather(source, neighbors, values, entry, end, column, width):
    """The terms of a column of entries, in a row of columns. Those from ``end`` on are zero."""
    value = tl.load(values + entry, entry < end, other=0.0)
    neighbor = tl.load(neighbors + entry, entry < end, other=0).to(tl.int64)
    wanted = (value != 0) & (column < width)
    return value * tl.load(source + neighbor * width + column, wanted, other=0.0)


@triton.jit
def _store_order(target, back, product, mask, step, steps, CHEBYSHEV, CLENSHAW):
    """Finish a step. The order before ``target`` lies ``back`` from it."""
    if CHEBYSHEV:
        product *= tl.where(step == (steps - 1 if CLENSHAW else 0), 1.0, 2.0)
        if step > 0:
            product -= tl.load(target + 2 * back, mask)
    if CLENSHAW:
        product += tl.load(target, mask)
    tl.store(target, product, mask)


@triton.jit
def _join_pieces(total, shares, arrivals, place, count, column, width, ROWS: tl.constexpr):
    """Whether this piece is the last of its row to finish, and if so the row's sum."""
    tl.store(shares + place.to(tl.int64) * width + column, total, column < width)
    tl.debug_barrier()
    is_last = (tl.atomic_add(arrivals, 1, sem="acq_rel") + 1) % count == 0
    if is_last:  # It adds them in a fixed order, so the bits do not depend on which one it is.
        sums = tl.zeros((ROWS, column.shape[1]), tl.float32)
        for first in range(0, count, ROWS):
            share = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
            wanted = (share < count) & (column < width)
            sums += tl.load(shares + share * width + column, wanted, other=0.0)
        total = tl.sum(sums, 0, keep_dims=True)
    return is_last, total


_SIZES = ["side", "nodes", "entries", "width", "num_pieces", "step", "steps"]


@triton.jit(do_not_specialize=_SIZES)
def _recur(
    planes,
    pointers,
    neighbors,
    values,
    pieces,
    shares,
    counters,
    side,
    nodes,
    entries,
    width,
    num_pieces,
    step,
    steps,
    CHEBYSHEV: tl.constexpr,
    CLENSHAW: tl.constexpr,
    CHAINED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    SHORT_ROW: tl.constexpr,
    PIECE: tl.constexpr,
):
    """One step, or all if ``CHAINED``. A task is some columns of a piece or of ``ROWS`` rows."""
    width = width // VECTOR * VECTOR  # Tells the compiler that rows are aligned.
    pointers += side * (nodes + 1)
    neighbors += side * entries
    values += side * entries
    row_tasks = num_pieces + tl.cdiv(nodes, ROWS)
    tasks = row_tasks * tl.cdiv(width, COLUMNS)
    task = tl.program_id(0)
    if CHAINED:
        step, task = take_task(counters, tasks)
        wait_for_tasks(counters, step * tasks)
    plane = nodes.to(tl.int64) * width
    target = planes + plane * (steps - 1 - step if CLENSHAW else step + 1)
    back = plane if CLENSHAW else -plane
    column = task // row_tasks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    part = task % row_tasks
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)

    if part < num_pieces:  # The tile's rows take the piece's entries in turn.
        hub, place = tl.load(pieces + 2 * part), tl.load(pieces + 2 * part + 1)
        hub_start, hub_end = tl.load(pointers + hub), tl.load(pointers + hub + 1)
        piece_start = hub_start + place * PIECE
        piece_end = tl.minimum(piece_start + PIECE, hub_end)
        for first in range(piece_start, piece_end, ROWS * UNROLL):
            for ahead in tl.static_range(UNROLL):
                entry = first + ahead * ROWS + tl.arange(0, ROWS)[:, None]
                sums += _gather(target + back, neighbors, values, entry, piece_end, column, width)
        total = tl.sum(sums, 0, keep_dims=True)
        count = tl.cdiv(hub_end - hub_start, PIECE)
        is_last = count == 1
        if count > 1:
            own_shares = shares + (part - place).to(tl.int64) * width
            arrivals = counters + 2 + task // row_tasks * num_pieces + part - place
            is_last, total = _join_pieces(
                total, own_shares, arrivals, place, count, column, width, ROWS
            )
        if is_last:
            hub_target = target + hub.to(tl.int64) * width + column
            _store_order(hub_target, back, total, column < width, step, steps, CHEBYSHEV, CLENSHAW)
    else:
        row = (part - num_pieces) * ROWS + tl.arange(0, ROWS)[:, None]
        start = tl.load(pointers + row, row < nodes, other=0)
        end = tl.load(pointers + row + 1, row < nodes, other=0)
        is_short = (row < nodes) & (end - start <= SHORT_ROW)
        end = tl.where(is_short, end, start)
        for first in range(0, tl.max(end - start), UNROLL):
            for ahead in tl.static_range(UNROLL):
                entry = start + first + ahead
                sums += _gather(target + back, neighbors, values, entry, end, column, width)
        targets = target + row.to(tl.int64) * width + column
        is_inside = is_short & (column < width)
        _store_order(targets, back, sums, is_inside, step, steps, CHEBYSHEV, CLENSHAW)
    if CHAINED:
        finish_task(counters)


def recur(planes: Tensor, matrix: SparseMatrix, side: int, chebyshev: bool, clenshaw: bool) -> None:
    """Fill the planes with the polynomials of the first, or if ``clenshaw`` sum them into it."""
    orders, nodes, samples, channels = planes.shape
    width, steps = samples * channels, orders - 1
    pieces = pieces_of(matrix.pointers)[side]
    num_pieces = pieces.size(0)
    columns = min(triton.next_power_of_2(width), _MAX_COLUMNS)
    # With a row for each thread, Triton would pass a wider tile's indices through shared memory.
    rows = min(_TILE // columns, 32 * _WARPS // min(columns, 2))
    column_tiles = triton.cdiv(width, columns)
    tasks = (num_pieces + triton.cdiv(nodes, rows)) * column_tiles
    is_chained = steps > 1 and tasks <= _MAX_CHAINED_TASKS
    shares = planes.new_empty(num_pieces, width)
    allocate = pieces.new_zeros if is_chained or num_pieces else pieces.new_empty
    counters = allocate(2 + num_pieces * column_tiles)  # The phases', then each hub's.
    for step in range(1 if is_chained else steps):
        launch(
            _recur,
            (tasks * steps if is_chained else tasks,),
            (planes, matrix.pointers, matrix.neighbors, matrix.values, pieces, shares, counters),
            (side, nodes, matrix.values.size(1), width, num_pieces, step, steps),
            (chebyshev, clenshaw, is_chained, rows, columns, math.gcd(width, 4), _UNROLL),
            (SHORT_ROW, PIECE),
            num_warps=_WARPS,
        )
