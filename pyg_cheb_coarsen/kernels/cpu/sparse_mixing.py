"""The products of ``mixing.py``, for signals that are mostly zeros.

A max pool by 4 passes back a gradient of three quarters zeros, and bags of words have more. Each
block of such signals is put in CSR form, and the sparse product replaces the dense one. Unlike that
one, it makes no NaN of a zero times an infinity or a NaN.
"""

import numpy as np

from .buffers import CACHE_LINE, Array, scratch, zeroed
from .fetch import prefetch_vector
from .jit import helper, inlined
from .memory import copy, transpose
from .mixing import block_at, block_nodes, share_planes
from .planes import Layout
from .row_sums import add_rows
from .simd import (
    REGISTER_BYTES,
    fma,
    keep_rolled,
    length,
    load,
    lowest_bit,
    nonzero_lanes,
    store,
    zeros,
)
from .sparse_product import PASS_BYTES, Matrix, Step, take_step
from .team import Worker, parallel, share
from .weights import arrange

_MAX_DENSITY = 0.3
# In the time of one multiply-add of the dense product:
_ITEM_COST, _ROW_COST, _ENTRY_COST = 12, 512, 110  # Of finding the entries that are not zero.
_SPARSE_COST = 1.5
_MIN_CHANNELS = 16
_MIN_WORK = 1 << 26  # In multiply-adds.
_SAMPLED_ITEMS = 8192
_MIN_SAMPLED_ROWS = 16
_ITEMS_AHEAD = 1024
_WORD = 64  # Flags that are gathered at once: more leave fewer branches to mispredict.


def is_worth_compressing(signals: Array, layout: Layout) -> bool:
    """A guess from a sample of rows. A wrong one only costs time."""
    depth, channels = layout.orders * layout.channels, signals.shape[2]
    saving = depth - _ITEM_COST - _ROW_COST / channels  # For each item, if all were zeros.
    if saving <= 0 or channels < _MIN_CHANNELS or depth * signals.size < _MIN_WORK:
        return False
    rows = signals.reshape(-1, channels)
    sampled_rows = max(_SAMPLED_ITEMS // channels, _MIN_SAMPLED_ROWS)
    sample = rows[:: (len(rows) // sampled_rows) | 1]  # Odd, to meet each place in a pool.
    density = np.count_nonzero(sample != 0) / sample.size
    return density < _MAX_DENSITY and density * (_ENTRY_COST + _SPARSE_COST * depth) < saving


@inlined
def _nonzero_flags(dense: Array, row: int, start: int, count: int) -> np.uint64:
    """A bit for each of the ``count`` items from ``dense[row, start]`` on."""
    zero, flags = zeros(dense, REGISTER_BYTES), np.uint64(0)
    for first in range(0, count, length(zero)):
        prefetch_vector(zero, dense, row, start + first + _ITEMS_AHEAD)
        lanes = nonzero_lanes(load(zero, dense, row, start + first, count - first))
        flags |= lanes << np.uint64(first)
    return flags


@helper
def _compress(matrix: Matrix, dense: Array) -> None:
    pointers, columns, values, _ = matrix
    width, one = dense.shape[1], np.uint64(1)
    count = pointers[0] = np.uint64(0)
    for row in range(len(dense)):
        for start in range(0, width, _WORD):
            if width - start >= _WORD:  # Apart, so that this loop is unrolled and has no mask.
                flags = _nonzero_flags(dense, row, start, _WORD)
            else:
                flags = _nonzero_flags(dense, row, start, width - start)
            while flags:
                column = np.uint64(start) + lowest_bit(flags)
                columns[count], values[count] = column, dense[row, column]
                count, flags = count + one, flags & (flags - one)
        pointers[row + 1] = count


@helper
def _move_columns(terms: Array, block: Array, low: int, high: int, packing: bool) -> None:
    """Copy between ``block`` and the columns ``low:high`` of all orders side by side."""
    channels = terms.shape[3]
    for order in range(low // channels, -(-high // channels)):
        first, last = max(low - order * channels, 0), min(high - order * channels, channels)
        offset = order * channels - low
        outside = terms[order, :, :, first:last]
        inside = block[:, :, offset + first : offset + last]
        copy(inside if packing else outside, outside if packing else inside)


@helper
def _add_transposed_product(matrix: Matrix, target: Array, source: Array) -> None:
    """``target += matrix.T @ source``, for rows of ``PASS_BYTES``."""
    pointers, columns, values, _ = matrix
    zero = zeros(source, PASS_BYTES)
    count = length(zero)
    for row in range(len(source)):
        vector = load(zero, source, row, 0, count)
        for entry in range(pointers[row], pointers[row + 1]):
            keep_rolled()
            total = fma(values[entry], vector, load(zero, target, columns[entry], 0, count))
            store(total, target, columns[entry], 0, count)


@helper
def _mix_block(terms: Array, matrix: Matrix, weight: Array, block: Array, collecting: bool) -> None:
    depth, width = len(terms) * terms.shape[3], block.shape[2]
    for low in range(0, depth, width):
        high, panel = min(low + width, depth), weight[:, low : low + width]
        packed = block[0, :, : panel.shape[1]]
        if collecting:
            _move_columns(terms, block, low, high, collecting)
        target, source = (panel, packed) if collecting else (packed, panel)
        step = Step(target, source, source, 1, False, collecting, False)
        take_step(matrix, step, np.intp(0), len(target))
        if not collecting:
            _move_columns(terms, block, low, high, collecting)


@parallel
def _mix_sparse(
    worker: Worker,
    by_sample: Array,
    signals: Array,
    summed: Array,
    sums: Array,
    weights: Array,
    blocks: Array,
    flipped: Array,
    workspace: tuple[Array, Array, Array],
    collecting: bool,
) -> None:
    rank, (pointers, columns, values) = worker.rank, workspace
    own = share(worker, len(values))[0]
    matrix = pointers[own:], columns[own:], values[own:], columns[:0]
    weight = weights[rank if collecting else 0]
    # Collecting multiplies by the transposed signals. If one pass covers all terms, storing after
    # each entry costs less than transposing them.
    is_one_pass = weight.shape[1] == blocks.shape[3]
    is_flipping = collecting and not is_one_pass
    place, last = share_planes(worker, by_sample)
    while place < last:
        part, members, span = block_at(by_sample, place, last, blocks.shape[2], len(signals))
        for rows in summed[members, span]:
            add_rows(sums, rank, rows)
        block = blocks[rank, :, : part.shape[2]]
        for sample, rows in enumerate(signals[members, span]):
            terms = part[:, sample : sample + 1]
            if is_flipping:
                transpose(flipped[rank], rows)
            _compress(matrix, flipped[rank, :, : len(rows)] if is_flipping else rows)
            if collecting and is_one_pass:
                _move_columns(terms, block, np.intp(0), len(terms) * terms.shape[3], collecting)
                _add_transposed_product(matrix, weight, block[0])
            else:
                _mix_block(terms, matrix, weight, block, collecting)
        place += part.shape[2]


class SparseMixer:
    """Either product, wave by wave, with the memory that it needs."""

    def __init__(
        self, signals: Array, layout: Layout, threads: int, weight: Array | None = None
    ) -> None:
        """With a ``weight``, ``[order, wide, narrow]``, it spreads. Otherwise it collects."""
        channels, dtype = signals.shape[2], signals.dtype
        self.threads, self.collecting = threads, weight is None
        depth, nodes = layout.orders * layout.channels, block_nodes(layout, channels)
        whole_lines = depth + -depth % (CACHE_LINE // dtype.itemsize)
        width = PASS_BYTES // dtype.itemsize
        copies, columns = (
            (threads, max(whole_lines, width)) if self.collecting else (1, whole_lines)
        )
        self.weights = zeroed((copies, channels, columns), dtype)
        used = self.weights[..., :depth].reshape(-1, channels, layout.orders, layout.channels)
        self.by_order = used.swapaxes(1, 2)
        if weight is not None:
            arrange(self.by_order[0], weight)
        self.blocks = scratch((threads, 1, nodes, width), dtype)
        self.flipped = scratch((threads, channels if self.collecting else 1, nodes), dtype)
        entries = threads * (nodes + 1) * (channels + 1)
        self.workspace = tuple(np.empty(entries, kind) for kind in (np.uint32, np.uint32, dtype))

    def __call__(self, by_sample: Array, signals: Array, summed: Array, sums: Array) -> None:
        """Set ``planes = signals @ weight``, or add to :meth:`shares`.

        The rows of ``summed`` are added to each thread's ``sums`` on the way.
        """
        memory = self.weights, self.blocks, self.flipped, self.workspace
        _mix_sparse(self.threads, by_sample, signals, summed, sums, *memory, self.collecting)

    def shares(self) -> Array:
        """The threads' shares of each ``plane.T @ signals``."""
        return self.by_order.swapaxes(2, 3)
