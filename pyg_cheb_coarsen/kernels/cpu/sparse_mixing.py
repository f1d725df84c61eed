"""The products of ``mixing.py``, for signals that are mostly zeros.

A max pool by 4 passes back a gradient of three quarters zeros, and bags of words have more. Each
block of such signals is put in CSR form, and the sparse product replaces the dense one. Unlike that
one, it makes no NaN of a zero times an infinity or a NaN.
"""

import numpy as np

from .buffers import CACHE_LINE, Array, scratch, zeroed
from .jit import helper
from .memory import copy, transpose
from .mixing import add_rows, block_at, block_nodes, share_planes
from .planes import Layout
from .simd import REGISTER_BYTES, length, load, lowest_bit, nonzero_lanes, zeros
from .sparse_product import PASS_BYTES, Matrix, Step, take_step
from .team import Worker, parallel, share

_MAX_DENSITY = 0.3
# In the time of one multiply-add of the dense product:
_LISTING_COST = 32
_SPARSE_COST = 2.5
_MIN_CHANNELS = 16
_MIN_WORK = 1 << 26  # In multiply-adds.
_SAMPLED_ITEMS = 8192
_MIN_SAMPLED_ROWS = 16


def is_worth_compressing(signals: Array, layout: Layout) -> bool:
    """A guess from a sample of rows. A wrong one only costs time."""
    depth, channels = layout.orders * layout.channels, signals.shape[2]
    if depth <= _LISTING_COST or channels < _MIN_CHANNELS or depth * signals.size < _MIN_WORK:
        return False
    rows = signals.reshape(-1, channels)
    sampled_rows = max(_SAMPLED_ITEMS // channels, _MIN_SAMPLED_ROWS)
    sample = rows[:: (len(rows) // sampled_rows) | 1]  # Odd, to meet each place in a pool.
    density = np.count_nonzero(sample != 0) / sample.size
    return density < _MAX_DENSITY and _LISTING_COST + _SPARSE_COST * density * depth < depth


@helper
def _compress(matrix: Matrix, dense: Array) -> None:
    pointers, columns, values, _ = matrix
    zero, width, one = zeros(dense, REGISTER_BYTES), dense.shape[1], np.uint64(1)
    count = pointers[0] = np.uint64(0)
    for row in range(len(dense)):
        for start in range(0, width, 64):  # A whole word of flags: fewer branches to mispredict.
            flags = np.uint64(0)
            for first in range(start, min(start + 64, width), length(zero)):
                lanes = nonzero_lanes(load(zero, dense, row, first, width - first))
                flags |= lanes << np.uint64(first - start)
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
    weights: Array,
    sums: Array,
    blocks: Array,
    flipped: Array,
    workspace: tuple[Array, Array, Array],
    collecting: bool,
) -> None:
    rank, (pointers, columns, values) = worker.rank, workspace
    own = share(worker, len(values))[0]
    matrix = pointers[own:], columns[own:], values[own:], columns[:0]
    weight = weights[rank if collecting else 0]
    place, last = share_planes(worker, by_sample)
    while place < last:
        part, members, span = block_at(by_sample, place, last, blocks.shape[2], len(signals))
        block = blocks[rank, :, : part.shape[2]]
        for sample, rows in enumerate(signals[members, span]):
            if collecting:
                transpose(flipped[rank], rows)
                add_rows(sums, rank, rows)
            _compress(matrix, flipped[rank, :, : len(rows)] if collecting else rows)
            _mix_block(part[:, sample : sample + 1], matrix, weight, block, collecting)
        place += part.shape[2]


class SparseMixer:
    """Either product, wave by wave, with the memory that it needs."""

    def __init__(
        self, signals: Array, layout: Layout, threads: int, weight: Array | None = None
    ) -> None:
        """With a ``weight``, ``[channel, order * channel]``, it spreads. Otherwise it collects."""
        channels, dtype = signals.shape[2], signals.dtype
        self.threads, self.collecting = threads, weight is None
        self.depth, nodes = layout.orders * layout.channels, block_nodes(layout, channels)
        whole_lines = self.depth + -self.depth % (CACHE_LINE // dtype.itemsize)
        self.weights = zeroed((threads if self.collecting else 1, channels, whole_lines), dtype)
        if weight is not None:
            self.weights[0, :, : self.depth] = weight
        self.sums = zeroed((threads, channels), dtype)
        self.blocks = scratch((threads, 1, nodes, PASS_BYTES // dtype.itemsize), dtype)
        self.flipped = scratch((threads, channels if self.collecting else 1, nodes), dtype)
        entries = threads * (nodes + 1) * (channels + 1)
        self.workspace = tuple(np.empty(entries, kind) for kind in (np.uint32, np.uint32, dtype))

    def __call__(self, by_sample: Array, signals: Array) -> None:
        """Set ``planes = signals @ weight``, or add to :meth:`totals`."""
        memory = self.weights, self.sums, self.blocks, self.flipped, self.workspace
        _mix_sparse(self.threads, by_sample, signals, *memory, self.collecting)

    def totals(self) -> tuple[Array, Array]:
        """``planes.T @ signals`` and the sum of the signals' rows, over all waves."""
        return self.weights[..., : self.depth].sum(0).T, self.sums.sum(0)
