"""Moves a filter's weights and their gradients between torch's layout and a kernel's.

On a small graph, this is much of a wide layer's time.
"""

from .buffers import Array, empty
from .memory import copy, transpose
from .simd import REGISTER_BYTES, fma, length, load, store, zeros
from .team import Worker, parallel, share, team_size

_WORK_PER_ITEM = 4
_STRIP_ROWS = 64


@parallel
def _sum_shares(worker: Worker, target: Array, shares: Array, flip: bool) -> None:
    """Add all ``shares`` to the first, and copy that. ``flip`` transposes each of its matrices."""
    _, orders, rows, columns = shares.shape
    zero, strips = zeros(target, REGISTER_BYTES), -(-rows // _STRIP_ROWS)
    first, last = share(worker, orders * strips)
    for place in range(first, last):
        order, strip = divmod(place, strips)
        some = slice(rows * strip // strips, rows * (strip + 1) // strips)
        total = shares[0, order, some]
        for other in shares[1:, order, some]:
            for row in range(len(total)):
                for column in range(0, columns, length(zero)):
                    count = columns - column
                    addend = load(zero, other, row, column, count)
                    both = fma(1, addend, load(zero, total, row, column, count))
                    store(both, total, row, column, count)
        if flip:
            transpose(target[order, :, some], total)
        else:
            copy(target[order : order + 1, some], shares[0, order : order + 1, some])


def _sum_into(target: Array, shares: Array) -> None:
    flip = shares.shape[3] > 1 and shares.strides[3] != shares.itemsize
    threads = team_size(_WORK_PER_ITEM * shares.size)
    _sum_shares(threads, target, shares.swapaxes(2, 3) if flip else shares, flip)


def arrange(target: Array, weight: Array) -> None:
    """``target[:] = weight``, for contiguous weights that may have their last axes swapped."""
    _sum_into(target, weight[None])


def add_up(shares: Array) -> Array:
    """``shares.sum(0)``, contiguous. It overwrites ``shares``, whose last axes may be swapped."""
    total = empty(shares.shape[1:], shares.dtype)
    _sum_into(total, shares)
    return total
