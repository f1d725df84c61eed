"""The dense half of a polynomial filter: products between planes and the filter's weights.

One matrix product covers many orders: its *terms* are their channels side by side. Planes are used
where they lie, except that with few channels many samples share a cache line and go through a copy.
"""

import functools
import math
from typing import Any

import numpy as np

from .buffers import CACHE_LINE, Array, scratch
from .factor import Scattered
from .jit import helper
from .lookahead import Lookahead, runs_from
from .matmul import ADD, TILE_REGISTERS, TILE_ROWS, multiply_fused
from .memory import address, copy, transpose
from .planes import Layout, Wave
from .row_sums import add_rows
from .simd import REGISTER_BYTES
from .team import Worker, parallel, share

_BLOCK_NODES = 16 * TILE_ROWS
_BLOCK_TERMS = 256
_WIDE_CHANNELS = 24  # From here on, one order alone makes an efficient product.


def block_nodes(layout: Layout, wide_channels: int) -> int:
    """How many nodes to take at once: more if each is little work."""
    factor = max(_BLOCK_TERMS // (layout.orders * layout.pitch + wide_channels), 1)
    return min(_BLOCK_NODES * factor, layout.nodes)


def _is_worth_separating(layout: Layout, wide_channels: int, itemsize: int) -> bool:
    """Whether a product would fetch the lines that samples share more often than a copy costs."""
    passes = wide_channels * itemsize / (TILE_REGISTERS * REGISTER_BYTES)
    if layout.channels == 1:  # The copy is cheap if it transposes whole registers.
        return layout.group_size * itemsize >= REGISTER_BYTES and passes >= 2
    return layout.group_size > 1 and 2 * layout.channels * itemsize <= CACHE_LINE and passes >= 4


@functools.lru_cache(maxsize=64)
def _plane_offsets(
    layout: Layout, wide_channels: int, strides: tuple[int, ...]
) -> tuple[Array, Array]:
    """Where a block's nodes and terms lie in one sample's planes, as :class:`Scattered` wants."""
    _, order, _, node, channel = strides
    terms = np.arange(layout.orders)[:, None] * order + np.arange(layout.channels) * channel
    return np.arange(block_nodes(layout, wide_channels)) * node, terms.ravel()


@functools.lru_cache(maxsize=64)
def _signal_offsets(nodes: int, channels: int, itemsize: int) -> tuple[Array, Array]:
    """The same for signals. With one kind of factor, a layer compiles only one product."""
    return np.arange(nodes) * (channels * itemsize), np.arange(channels) * itemsize


@helper
def share_planes(worker: Worker, by_sample: Array) -> tuple[int, int]:
    """The worker's range of places. A place is one node of one group."""
    return share(worker, len(by_sample) * by_sample.shape[3])


@helper
def block_at(by_sample: Array, place: int, last: int, most: int, samples: int) -> Any:
    """The planes of up to ``most`` places, and which of the batch's samples and nodes they are."""
    _, _, group_size, nodes, _ = by_sample.shape
    group, start = divmod(place, nodes)
    first = group * group_size
    size = min(group_size, samples - first)
    span = slice(start, min(start + min(most, last - place), nodes))
    return by_sample[group, :, :size, span], slice(first, first + size), span


@helper
def _rows_after(chunk: Array, sample: int) -> Lookahead:
    """The rows that are used after ``chunk[sample]``, as a rule."""
    extent, one = chunk.shape[1] * chunk.strides[1], np.intp(1)
    distance = (sample + 1) * chunk.strides[0] if sample + 1 < len(chunk) else extent
    return runs_from(address(chunk) + distance, one, extent, extent, one)


@helper
def _separate(target: Array, part: Array) -> None:
    """Copy ``part``, whose samples lie side by side, to where each sample is in one piece."""
    for order in range(len(part)):
        if part.shape[3] == 1:
            transpose(target[order, :, :, 0], part[order, :, :, 0].T)
        else:
            copy(target[order], part[order])


@parallel
def _collect(
    worker: Worker,
    by_sample: Array,
    separated: Array,
    offsets: tuple[Array, Array],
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
    ``sums[rank]`` on the way, while they are in cache. The planes go through ``separated[rank]``
    unless that is empty.
    """
    nodes, terms = offsets
    pieces = -(-len(terms) // _BLOCK_TERMS)
    products = pieces * (int(len(out) > 0) + int(len(partner) > 0))
    fetch_wide = max(out.shape[2], partner.shape[2]) >= 2 * len(terms)  # Or else the planes.
    place, last = share_planes(worker, by_sample)
    while place < last:
        part, members, span = block_at(by_sample, place, last, len(nodes), samples)
        orders, size, count, _ = part.shape
        results, partners = out[members, span], partner[members, span]
        extent = count * part.strides[2]
        ahead = runs_from(address(part) + extent, orders, extent, part.strides[0], size * products)
        if len(separated):
            _separate(separated[worker.rank], part)
            part = separated[worker.rank]
        for piece in range(pieces):
            some = slice(len(terms) * piece // pieces, len(terms) * (piece + 1) // pieces)
            for sample in range(size):
                start = address(part[0, sample])
                if len(out):
                    rows, left = results[sample], Scattered(start, nodes, terms[some])
                    ahead = _rows_after(results, sample) if fetch_wide else ahead
                    initial = rows if piece else bias
                    ahead = multiply_fused(rows, left, weight[some], initial, ahead, ADD)
                if len(partner):
                    grad, left = (
                        weight_grads[worker.rank, some],
                        Scattered(start, terms[some], nodes),
                    )
                    ahead = _rows_after(partners, sample) if fetch_wide else ahead
                    ahead = multiply_fused(grad, left, partners[sample], grad, ahead, ADD)
        for rows in summed[members, span]:
            add_rows(sums, worker.rank, rows)
        place += count


@parallel
def _spread(
    worker: Worker,
    by_sample: Array,
    blocks: Array,
    offsets: tuple[Array, Array],
    signals: Array,
    weight: Array,
    bias: Array,
) -> None:
    """``planes = signals @ weight + bias``. ``bias`` is one row, or has none."""
    block = blocks[worker.rank]
    orders, channels = by_sample.shape[1], by_sample.shape[4]
    orders_per_block = block.shape[2] // channels
    place, last = share_planes(worker, by_sample)
    while place < last:
        planes, members, span = block_at(by_sample, place, last, block.shape[1], len(signals))
        chunk = signals[members, span]
        for first in range(0, len(chunk), len(block)):
            part = planes[:, first : first + len(block)]
            filled = block[: part.shape[1], : part.shape[2]]
            for first_order in range(0, orders, orders_per_block):
                count = min(orders_per_block, orders - first_order)
                some = slice(first_order * channels, (first_order + count) * channels)
                for sample in range(len(filled)):
                    packed = part[first_order, sample] if count == 1 else filled[sample]
                    left = Scattered(address(chunk[first + sample]), *offsets)
                    ahead = _rows_after(chunk, first + sample)
                    multiply_fused(
                        packed[:, : count * channels],
                        left,
                        weight[:, some],
                        bias[:, some],
                        ahead,
                        ADD,
                    )
                for order in range(count if count > 1 else 0):
                    low = order * channels
                    copy(part[first_order + order], filled[:, :, low : low + channels])
        place += planes.shape[2]


class Mixer:
    """Both products, wave by wave. Their further arguments are those of the kernels."""

    def __init__(self, layout: Layout, threads: int, wide_channels: int, dtype: np.dtype) -> None:
        self.layout, self.threads, self.wide_channels = layout, threads, wide_channels
        self.dtype = dtype

    def collect(self, wave: Wave, *arguments: Any) -> None:
        source, separated = wave.by_sample, wave.by_sample[:0]
        if _is_worth_separating(self.layout, self.wide_channels, self.dtype.itemsize):
            source = separated = self._separated
        offsets = _plane_offsets(self.layout, self.wide_channels, source.strides)
        _collect(self.threads, wave.by_sample, separated, offsets, *arguments)

    def spread(self, wave: Wave, *arguments: Any) -> None:
        offsets = _signal_offsets(self._blocks.shape[2], self.wide_channels, self.dtype.itemsize)
        _spread(self.threads, wave.by_sample, self._blocks, offsets, *arguments)

    @functools.cached_property
    def _separated(self) -> Array:
        layout = self.layout
        sample = layout.orders, block_nodes(layout, self.wide_channels), layout.channels
        memory = scratch((self.threads, layout.group_size, math.prod(sample)), self.dtype)
        return memory.reshape(self.threads, layout.group_size, *sample).swapaxes(1, 2)

    @functools.cached_property
    def _blocks(self) -> Array:
        layout, channels = self.layout, self.layout.channels
        samples = min(max(CACHE_LINE // (channels * self.dtype.itemsize), 1), layout.group_size)
        orders = 1 if channels >= _WIDE_CHANNELS else min(_BLOCK_TERMS // channels, layout.orders)
        nodes = block_nodes(layout, self.wide_channels)
        return scratch((self.threads, samples, nodes, orders * channels), self.dtype)
