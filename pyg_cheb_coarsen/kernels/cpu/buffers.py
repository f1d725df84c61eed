"""Allocation that spares a training step the cost of fresh memory.

The system clears each new page on its first touch, which can take as long as the kernel that fills
it. So large arrays lie in huge pages, and their memory is kept for the next step when they die.
"""

import ctypes
import itertools
import math
import weakref
from typing import Any

import numpy as np

Array = Any  # A NumPy array in Python, and numba's view of one in a kernel.
CACHE_LINE = 64
_HUGE_PAGE = 2 << 20  # NumPy asks for huge pages from 4 MB on. torch never does.
_SMALLEST_ALIGNED = 1024  # Items.
_SMALLEST_KEPT = 1 << 17
_MAX_IDLE_BYTES = 512 << 20
_MAX_IDLE_BLOCKS = 24

# Oldest first. Each change is one dict operation, because a finalizer can run at any time.
_idle: dict[int, memoryview] = {}
_leased: dict[int, tuple[Any, memoryview]] = {}
_tickets = itertools.count()


def _keep(reference: Any) -> None:
    """The lease that ``reference`` watched has died."""
    _idle[next(_tickets)] = _leased.pop(id(reference))[1]
    while len(idle := _idle.copy()) > _MAX_IDLE_BLOCKS or (
        sum(map(len, idle.values())) > _MAX_IDLE_BYTES
    ):
        _idle.pop(next(iter(idle)), None)


def release_idle() -> None:
    _idle.clear()


def _gap(memory: Array, unit: int) -> int:
    """The bytes up to the next multiple of ``unit``. ``memory.ctypes`` would be far slower."""
    return -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % unit


def _new_block(nbytes: int) -> memoryview:
    unit = _HUGE_PAGE if nbytes >= _HUGE_PAGE else CACHE_LINE
    memory = np.empty(nbytes + -nbytes % unit + unit, np.uint8)
    start = _gap(memory, unit)
    return memory.data[start : start + nbytes]


def _lease(nbytes: int) -> Array:
    grain = 1 << (nbytes.bit_length() - 4)  # Batches of nearly one size share their blocks.
    nbytes += -nbytes % grain
    for ticket, block in reversed(_idle.copy().items()):
        if len(block) == nbytes and _idle.pop(ticket, None) is not None:
            break
    else:
        block = _new_block(nbytes)
    # Its base is no array, so every view and tensor keeps the lease alive, and not just the block.
    lease = np.frombuffer(block, np.uint8)
    reference = weakref.ref(lease, _keep)
    _leased[id(reference)] = reference, block
    return lease


def empty(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array that starts on a cache line."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes >= _SMALLEST_KEPT:
        return np.ndarray(shape, dtype, _lease(nbytes))
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, _gap(memory, CACHE_LINE))


def working(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """:func:`empty` for what only kernels compute with. A tiny one is not worth aligning."""
    return np.empty(shape, dtype) if math.prod(shape) < _SMALLEST_ALIGNED else empty(shape, dtype)


def _with_margin(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    per_line = CACHE_LINE // dtype.itemsize
    return working((*shape[:-1], (-(-shape[-1] // per_line) | 1) * per_line), dtype)


def scratch(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Rows of an odd number of cache lines, so that a column spreads over the whole cache."""
    return _with_margin(shape, dtype)[..., : shape[-1]]


def zeroed(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """:func:`scratch` to add to."""
    array = _with_margin(shape, dtype)
    array.fill(0)  # In one piece, which is quicker than row by row.
    return array[..., : shape[-1]]


def aligned(array: Array) -> Array:
    """A contiguous copy that starts on a cache line."""
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result
