"""How the K orders of a batch of signals lie in memory.

Samples are taken in groups whose channels together fill a few vector registers. One order of one
group is a *plane*: a row per node, which holds the group's samples side by side. A sparse product
then works on whole vectors whatever the number of channels, and a group stays in cache.
"""

from typing import NamedTuple

import numpy as np

from .buffers import Array, empty, working
from .simd import REGISTER_BYTES

ROW_BYTES = 4 * REGISTER_BYTES
SHORT_ROWS = (4, 8, 16, 32)  # Sizes in bytes, besides whole registers, that a row may have.


class Layout(NamedTuple):
    groups: int
    orders: int
    nodes: int
    pitch: int  # Items in a row, with its padding.
    group_size: int
    channels: int

    @classmethod
    def of(cls, samples: int, nodes: int, channels: int, orders: int, itemsize: int) -> "Layout":
        groups = -(-samples // max(ROW_BYTES // (channels * itemsize), 1))
        group_size = -(-samples // groups)
        used = group_size * channels * itemsize
        unit = min([size for size in SHORT_ROWS if size >= used] + [REGISTER_BYTES])
        return cls(groups, orders, nodes, -(-used // unit) * unit // itemsize, group_size, channels)

    @property
    def group_items(self) -> int:
        return self.orders * self.nodes * self.pitch

    def allocate(self, groups: int, dtype: np.dtype) -> Array:
        return empty((groups, self.orders, self.nodes, self.pitch), dtype)

    def allocate_overlapping(self, groups: int, dtype: np.dtype, live_rows: int) -> Array:
        """Planes of which only ``live_rows`` adjacent rows are in use at a time, first to last.

        Each order starts so many rows after the one before it. It thus moves into memory that the
        next order has just left, which is still in cache.
        """
        memory = working((groups, self.nodes + (self.orders - 1) * live_rows, self.pitch), dtype)
        group, row, item = memory.strides
        shape = groups, self.orders, self.nodes, self.pitch
        return np.ndarray(shape, dtype, memory, strides=(group, live_rows * row, row, item))

    def by_sample(self, planes: Array) -> Array:
        """A view of ``planes`` as ``[group, order, sample, node, channel]``."""
        used = planes[..., : self.group_size * self.channels]
        return used.reshape(*planes.shape[:3], self.group_size, self.channels).swapaxes(2, 3)


class Wave(NamedTuple):
    """The planes of some groups, for a band of nodes."""

    part: tuple[slice, slice]  # Which of the batch's samples and nodes they are.
    planes: Array
    by_sample: Array
