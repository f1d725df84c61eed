"""The products of ``dense.py`` for so few samples that moving the weights is all the cost.

Nothing is packed. The weights pass by once, in strips that are long enough to be fetched ahead.
"""

from .buffers import Array, aligned, empty, zeroed
from .matmul import TILE_ROWS, multiply
from .simd import REGISTER_BYTES, fma, length, load, store, zeros
from .team import Worker, parallel, share, team_size

_MIN_COLUMNS = 1024
_STRIP = 16384  # Columns. The samples' part of a strip stays in cache.
_WORK_PER_WEIGHT = 4  # Moving one takes about as long as so many multiply-adds.


def fits(rows: int, columns: int) -> bool:
    return rows <= TILE_ROWS and columns >= _MIN_COLUMNS


@parallel
def _thin_product(worker: Worker, out: Array, left: Array, right: Array) -> None:
    first, last = share(worker, out.shape[1])
    for start in range(first, last, _STRIP):
        columns = slice(start, min(start + _STRIP, last))
        for done in range(0, len(right), TILE_ROWS):  # A CPU follows only a few rows at once.
            inner = slice(done, done + TILE_ROWS)
            for top in range(0, len(out), TILE_ROWS):
                rows = slice(top, top + TILE_ROWS)
                block = out[rows, columns]
                initial = block if done else block[:0]
                multiply(block, left[rows, inner], right[inner, columns], initial)


@parallel
def _thin_wide_product(worker: Worker, x: Array, weight: Array, lanes: Array) -> None:
    """Each result is left as a register's partial sums, in ``lanes[rank, sample, row]``."""
    zero, last_row = zeros(x, REGISTER_BYTES), len(weight) - 1
    width = length(zero)
    first, last = share(worker, x.shape[1])
    for start in range(first, last, _STRIP):
        stop = min(start + _STRIP, last)
        for row0 in range(0, len(weight), 4):  # Past the end, the last row is computed again.
            row1, row2 = min(row0 + 1, last_row), min(row0 + 2, last_row)
            row3 = min(row0 + 3, last_row)
            for sample in range(len(x)):
                sums = lanes[worker.rank, sample]
                sum0, sum1 = load(zero, sums, row0, 0, width), load(zero, sums, row1, 0, width)
                sum2, sum3 = load(zero, sums, row2, 0, width), load(zero, sums, row3, 0, width)
                for column in range(start, stop, width):
                    count = stop - column
                    values = load(zero, x, sample, column, count)
                    sum0 = fma(values, load(zero, weight, row0, column, count), sum0)
                    sum1 = fma(values, load(zero, weight, row1, column, count), sum1)
                    sum2 = fma(values, load(zero, weight, row2, column, count), sum2)
                    sum3 = fma(values, load(zero, weight, row3, column, count), sum3)
                store(sum0, sums, row0, 0, width)
                store(sum1, sums, row1, 0, width)
                store(sum2, sums, row2, 0, width)
                store(sum3, sums, row3, 0, width)


def product(left: Array, right: Array, flip: bool) -> Array:
    """``left @ right``, or ``left.T @ right``."""
    left = aligned(left.T) if flip else left
    out = empty((len(left), right.shape[1]), left.dtype)
    _thin_product(team_size(_WORK_PER_WEIGHT * max(out.size, right.size)), out, left, right)
    return out


def wide_product(x: Array, weight: Array) -> Array:
    """``x @ weight.T``."""
    threads = team_size(_WORK_PER_WEIGHT * weight.size)
    lanes = zeroed((threads, len(x), len(weight), REGISTER_BYTES // x.itemsize), x.dtype)
    _thin_wide_product(threads, x, weight, lanes)
    return aligned(lanes.sum((0, 3)))
