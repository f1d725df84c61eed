"""The products of ``mixing.py`` between one channel and a few, which would leave its lanes empty.

Here the lanes lie along the planes, which are read as flat rows. Each of the few channels is moved
to or from a row of a *block*, which has its items in the same order.
"""

from typing import Any

import numpy as np

from .buffers import Array, zeroed
from .dot import add_dot_products
from .jit import helper
from .matmul import multiply
from .mixing import block_at, share_planes
from .planes import Layout, Wave
from .row_sums import add_rows
from .team import Worker, parallel

_MAX_CHANNELS = 4
_BLOCK_ITEMS = 8192
_MIN_ITEMS = 1 << 14  # Less work is not worth compiling more kernels for.


def is_flat_quicker(layout: Layout, wide_channels: int) -> bool:
    is_large = layout.groups * layout.nodes * layout.pitch >= _MIN_ITEMS
    return layout.channels == 1 and wide_channels <= _MAX_CHANNELS and is_large


@helper
def _move(block: Array, signals: Array, pitch: int, bias: Array, inward: bool) -> None:
    """Copy ``signals`` into ``block``, or the other way. Outward, it adds ``bias``, if any."""
    samples, nodes, channels = signals.shape
    for sample in range(samples):
        for channel in range(channels):
            offset = bias[0, channel] if len(bias) and not inward else bias.dtype.type(0)
            item = np.uintp(sample)
            for node in range(np.uintp(nodes)):
                if inward:
                    block[channel, item] = signals[sample, node, channel]
                else:
                    signals[sample, node, channel] = block[channel, item] + offset
                item += np.uintp(pitch)


@helper
def _terms_at(by_sample: Array, flat: Array, place: int, last: int, samples: int) -> Any:
    """:func:`block_at` for the flat planes, and then their pitch."""
    group_size, nodes = by_sample.shape[2:4]
    pitch = flat.shape[2] // nodes
    _, members, span = block_at(by_sample, place, last, _BLOCK_ITEMS // pitch, samples)
    terms = flat[members.start // group_size, :, span.start * pitch : span.stop * pitch]
    return terms, members, span, pitch


@parallel
def _collect_flat(
    worker: Worker,
    by_sample: Array,
    flat: Array,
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
    place, last = share_planes(worker, by_sample)
    while place < last:
        terms, members, span, pitch = _terms_at(by_sample, flat, place, last, samples)
        results = blocks[worker.rank, 0, :, : terms.shape[1]]
        partners = blocks[worker.rank, 1, :, : terms.shape[1]]
        if len(out):
            multiply(results, weight.T, terms, terms[:0])
            _move(results, out[members, span], pitch, bias, False)
        if len(partner):
            if members.stop - members.start < by_sample.shape[2]:
                partners[:] = 0  # A full group has left its samples where this one has padding.
            _move(partners, partner[members, span], pitch, bias, True)
            add_dot_products(weight_grads[worker.rank], terms, partners)
        for rows in summed[members, span]:
            add_rows(sums, worker.rank, rows)
        place += span.stop - span.start


@parallel
def _spread_flat(
    worker: Worker,
    by_sample: Array,
    flat: Array,
    blocks: Array,
    signals: Array,
    weight: Array,
    bias: Array,
) -> None:
    """Only the first order may have a bias."""
    place, last = share_planes(worker, by_sample)
    while place < last:
        terms, members, span, pitch = _terms_at(by_sample, flat, place, last, len(signals))
        block = blocks[worker.rank, 0, :, : terms.shape[1]]
        _move(block, signals[members, span], pitch, bias, True)
        multiply(terms, weight.T, block, terms[:0])
        for item in range(terms.shape[1] if len(bias) else 0):
            terms[0, item] += bias[0, 0]
        place += span.stop - span.start


class FlatMixer:
    """Used like a ``Mixer``."""

    def __init__(self, layout: Layout, threads: int, wide_channels: int, dtype: np.dtype) -> None:
        self.threads = threads
        # The planes' padding meets these zeros in the gradient's sum.
        self.blocks = zeroed((threads, 2, wide_channels, _BLOCK_ITEMS), dtype)

    def collect(self, wave: Wave, *arguments: Any) -> None:
        _collect_flat(self.threads, wave.by_sample, _flat(wave), self.blocks, *arguments)

    def spread(self, wave: Wave, *arguments: Any) -> None:
        _spread_flat(self.threads, wave.by_sample, _flat(wave), self.blocks, *arguments)


def _flat(wave: Wave) -> Array:
    return wave.planes.reshape(*wave.planes.shape[:2], -1)
