"""Allocation that spares a training step the cost of fresh memory.

The system clears each new page on its first touch, which can take as long as the kernel that fills
it. So large arrays lie in huge pages, and their memory is kept for the next step when they die.
"""

import itertools
import math
import weakref
from typing import Any

import numpy as np

Array = Any  # A NumPy array in Python, and numba's view of one in a kernel.
CACHE_LINE = 64
_HUGE_PAGE = 2 << 20  # NumPy asks for huge pages from 4 MB on. torch never does.
_SMALLEST_KEPT = 1 << 17
_MAX_IDLE_BYTES = 512 << 20
_MAX_IDLE_BLOCKS = 24

# Oldest first. Each change is one dict operation, because a finalizer can run at any time.
_idle: dict[int, Array] = {}
_tickets = itertools.count()


def _keep(block: Array) -> None:
    _idle[next(_tickets)] = block
    while len(idle := _idle.copy()) > _MAX_IDLE_BLOCKS or (
        sum(map(len, idle.values())) > _MAX_IDLE_BYTES
    ):
        _idle.pop(next(iter(idle)), None)


def release_idle() -> None:
    _idle.clear()


def _new_block(nbytes: int) -> Array:
    unit = _HUGE_PAGE if nbytes >= _HUGE_PAGE else CACHE_LINE
    memory = np.empty(nbytes + -nbytes % unit + unit, np.uint8)
    start = -memory.ctypes.data % unit
    return memory[start : start + nbytes]


def _lease(nbytes: int) -> Array:
    grain = 1 << (nbytes.bit_length() - 4)  # Batches of nearly one size share their blocks.
    nbytes += -nbytes % grain
    for ticket, block in reversed(_idle.copy().items()):
        if len(block) == nbytes and _idle.pop(ticket, None) is not None:
            break
    else:
        block = _new_block(nbytes)
    # Through the memoryview, every view and tensor keeps the lease alive, and not just the block.
    lease = np.frombuffer(memoryview(block), np.uint8)
    weakref.finalize(lease, _keep, block).atexit = False  # type: ignore[misc]
    return lease


def empty(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array that starts on a cache line."""
    nbytes = math.prod(shape) * dtype.itemsize
    memory = _new_block(nbytes) if nbytes < _SMALLEST_KEPT else _lease(nbytes)
    return memory[:nbytes].view(dtype).reshape(shape)


def scratch(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Rows of an odd number of cache lines, so that a column spreads over the whole cache."""
    per_line = CACHE_LINE // dtype.itemsize
    pitch = (-(-shape[-1] // per_line) | 1) * per_line
    return empty((*shape[:-1], pitch), dtype)[..., : shape[-1]]


def zeroed(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """:func:`scratch` to add to."""
    array = scratch(shape, dtype)
    array.fill(0)
    return array


def aligned(array: Array) -> Array:
    """A contiguous copy that starts on a cache line."""
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result
