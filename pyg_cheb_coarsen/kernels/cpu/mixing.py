"""The dense half of a polynomial filter: products between planes and the filter's weights.

With few channels, a block of planes is packed as ``[sample, node, order * channel]``, so that one
matrix product covers many orders. A single order, or a single channel, is such a matrix as it lies.
"""

from typing import Any

import numpy as np

from .buffers import CACHE_LINE, Array, scratch
from .jit import helper
from .matmul import TILE_ROWS, multiply_fused
from .memory import address, copy
from .planes import Layout
from .simd import REGISTER_BYTES, fma, length, load, store, zeros
from .team import Worker, parallel, share

_BLOCK_NODES = 16 * TILE_ROWS
_BLOCK_COLUMNS = 256
_WIDE_CHANNELS = 24  # From here on, one order alone makes an efficient product.


def block_nodes(layout: Layout, wide_channels: int) -> int:
    """How many nodes make a task: more if each is little work, and as evenly as they divide."""
    most = _BLOCK_NODES * max(_BLOCK_COLUMNS // (layout.orders * layout.pitch + wide_channels), 1)
    nodes = -(-layout.nodes // -(-layout.nodes // most))
    return -(-nodes // TILE_ROWS) * TILE_ROWS


def allocate_blocks(layout: Layout, threads: int, wide_channels: int, dtype: np.dtype) -> Array:
    """One packing block for each thread."""
    samples = min(max(CACHE_LINE // (layout.channels * dtype.itemsize), 1), layout.group_size)
    is_wide = layout.channels >= _WIDE_CHANNELS
    orders = 1 if is_wide else min(_BLOCK_COLUMNS // layout.channels, layout.orders)
    nodes = block_nodes(layout, wide_channels)
    return scratch((threads, samples, nodes, orders * layout.channels), dtype)


@helper
def count_tasks(by_sample: Array, block: Array) -> int:
    groups, _, group_size, nodes, _ = by_sample.shape
    return groups * -(-nodes // block.shape[1]) * -(-group_size // len(block))


@helper
def locate_task(task: int, by_sample: Array, block: Array, samples: int) -> Any:
    """The task's part of the planes, its first sample in the batch, and its nodes."""
    _, _, group_size, nodes, _ = by_sample.shape
    rest, sample_block = divmod(task, -(-group_size // len(block)))
    group, node_block = divmod(rest, -(-nodes // block.shape[1]))
    first, start = sample_block * len(block), node_block * block.shape[1]
    last = min(first + len(block), samples - group * group_size)
    stop = min(start + block.shape[1], nodes)
    return by_sample[group, :, first:last, start:stop], group * group_size + first, start, stop


@helper
def _rows_after(chunk: Array, sample: int) -> Any:
    """The addresses of the rows that are used after ``chunk[sample]``, as a rule."""
    extent = chunk.shape[1] * chunk.strides[1]
    distance = (sample + 1) * chunk.strides[0] if sample + 1 < len(chunk) else extent
    first = address(chunk) + distance
    return first, first + extent


@helper
def add_rows(sums: Array, rank: int, rows: Array) -> None:
    zero = zeros(rows, REGISTER_BYTES)
    for column in range(0, rows.shape[1], length(zero)):
        total, count = zero, rows.shape[1] - column
        for row in range(len(rows)):
            total = fma(1, load(zero, rows, row, column, count), total)
        store(fma(1, load(zero, sums, rank, column, count), total), sums, rank, column, count)


@parallel
def collect(
    worker: Worker,
    by_sample: Array,
    blocks: Array,
    samples: int,
    weight: Array,
    bias: Array,
    out: Array,
    partner: Array,
    weight_grads: Array,
    summed: Array,
    sums: Array,
) -> None:
    """``out = planes @ weight + bias`` and ``weight_grads[rank] += planes.T @ partner``.

    Each is skipped if its ``out`` or ``partner`` is empty. The rows of ``summed`` are added to
    ``sums[rank]`` on the way, while they are in cache.
    """
    block = blocks[worker.rank]
    orders, channels = by_sample.shape[1], by_sample.shape[4]
    orders_per_block = block.shape[2] // channels
    fetch_wide = max(out.shape[2], partner.shape[2]) >= orders * channels  # The larger side.
    first_task, last_task = share(worker, count_tasks(by_sample, block))
    for task in range(first_task, last_task):
        part, first_sample, start, stop = locate_task(task, by_sample, block, samples)
        members = slice(first_sample, first_sample + part.shape[1])
        results, partners = out[members, start:stop], partner[members, start:stop]
        for first_order in range(0, orders, orders_per_block):
            count = min(orders_per_block, orders - first_order)
            low, high = first_order * channels, (first_order + count) * channels
            terms = part[first_order : first_order + count]
            if count > 1 and channels > 1:
                for order in range(count):
                    copy(block[:, :, order * channels :], terms[order])
            # What follows is the next order of these nodes, or the first of the next nodes.
            extent = (stop - start) * part.strides[2]
            following = address(terms) + count * part.strides[0]
            following = following if first_order + count < orders else address(part) + extent
            for sample in range(part.shape[1]):
                first_line = following + extent * sample // part.shape[1]
                upcoming = first_line, first_line + extent // part.shape[1]
                if count == 1:
                    packed = terms[0, sample]
                elif channels == 1:
                    packed = terms[:, sample, :, 0].T
                else:
                    packed = block[sample, : stop - start, : high - low]
                if len(out):
                    rows = results[sample]
                    upcoming = _rows_after(results, sample) if fetch_wide else upcoming
                    initial = rows if first_order else bias
                    multiply_fused(rows, packed, weight[low:high], initial, upcoming, False)
                if len(partner):
                    grad = weight_grads[worker.rank, low:high]
                    upcoming = _rows_after(partners, sample) if fetch_wide else upcoming
                    multiply_fused(grad, packed.T, partners[sample], grad, upcoming, False)
        for sample in range(part.shape[1] if len(summed) else 0):
            add_rows(sums, worker.rank, summed[first_sample + sample, start:stop])


@parallel
def spread(worker: Worker, by_sample: Array, blocks: Array, signals: Array, weight: Array) -> None:
    """``planes = signals @ weight``."""
    block = blocks[worker.rank]
    orders, channels = by_sample.shape[1], by_sample.shape[4]
    orders_per_block = block.shape[2] // channels
    first_task, last_task = share(worker, count_tasks(by_sample, block))
    for task in range(first_task, last_task):
        part, first_sample, start, stop = locate_task(task, by_sample, block, len(signals))
        filled = block[: part.shape[1], : stop - start]
        chunk = signals[first_sample : first_sample + len(filled), start:stop]
        for first_order in range(0, orders, orders_per_block):
            count = min(orders_per_block, orders - first_order)
            columns = weight[:, first_order * channels : (first_order + count) * channels]
            for sample in range(len(filled)):
                packed = part[first_order, sample] if count == 1 else filled[sample]
                packed = packed[:, : count * channels]
                upcoming = _rows_after(chunk, sample)
                multiply_fused(packed, chunk[sample], columns, packed[:0], upcoming, False)
            for order in range(count if count > 1 else 0):
                low = order * channels
                copy(part[first_order + order], filled[:, :, low : low + channels])
