"""A dense layer's gradients for so few samples that moving the weights is all the cost.

Nothing is packed. The weights pass by once, in strips that are long enough to be fetched ahead.
"""

from .buffers import Array, aligned, empty
from .dense import WORK_PER_WEIGHT
from .matmul import TILE_ROWS, multiply
from .team import Worker, parallel, share, team_size

_MIN_COLUMNS = 1024
_STRIP = 16384  # Columns. The samples' part of a strip stays in cache.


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


def product(left: Array, right: Array, flip: bool) -> Array:
    """``left @ right``, or ``left.T @ right``."""
    left = aligned(left.T) if flip else left
    out = empty((len(left), right.shape[1]), left.dtype)
    _thin_product(team_size(WORK_PER_WEIGHT * max(out.size, right.size)), out, left, right)
    return out
