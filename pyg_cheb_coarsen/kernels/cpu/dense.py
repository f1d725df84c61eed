"""Large dense products."""

from .buffers import Array, aligned, empty, scratch, zeroed
from .dot import add_dot_products
from .matmul import TILE_ROWS, multiply
from .memory import copy
from .simd import REGISTER_BYTES
from .team import Worker, parallel, share, team_size

WORK_PER_WEIGHT = 4  # Moving one takes about as long as so many multiply-adds.
_DOT_ROWS = 10 * TILE_ROWS
# Of the samples' block, which stays in the second-level cache. CPUs with AVX-512 have more of that.
_DOT_BYTES = 1 << (18 if REGISTER_BYTES == 64 else 17)
_DOT_UNIT = 64  # Columns. Blocks are whole registers wide.
_PACK = 320
_PACKED_TILES = 16


@parallel
def _wide_product(worker: Worker, x: Array, weight: Array, sums: Array, packs: Array) -> None:
    """``x`` has a leading axis of 1. Its blocks are packed to stay in cache."""
    pack = packs[worker.rank : worker.rank + 1]
    _, height, width = pack.shape
    first, last = share(worker, -(-x.shape[2] // _DOT_UNIT))
    for start in range(first * _DOT_UNIT, last * _DOT_UNIT, width):
        columns = slice(start, min(start + width, last * _DOT_UNIT))
        for top in range(0, x.shape[1], height):
            part = x[:, top : top + height, columns]
            copy(pack, part)
            packed = pack[0, : part.shape[1], : part.shape[2]]
            add_dot_products(sums[worker.rank, top:], packed, weight[:, columns])


@parallel
def _product(
    worker: Worker, out: Array, left: Array, right: Array, flip: bool, packs: Array
) -> None:
    """Both factors have a leading axis of 1, and ``flip`` transposes the left one.

    Their blocks are packed to stay in cache.
    """
    left_pack, right_pack = packs[worker.rank, :1], packs[worker.rank, 1:]
    row_tiles = -(-len(out) // TILE_ROWS)
    # The last block may be narrow, so the unit of work is one column of one tile.
    low, high = share(worker, row_tiles * out.shape[1])
    for column in range(0, out.shape[1], _PACK):
        columns, width = slice(column, column + _PACK), min(_PACK, out.shape[1] - column)
        first = max((low - column * row_tiles) // width, 0)
        last = min((high - column * row_tiles) // width, row_tiles)
        if first >= last:
            continue
        for start in range(0, right.shape[1], _PACK):
            inner = slice(start, start + _PACK)
            part = right[:, inner, columns]
            copy(right_pack, part)
            factor = right_pack[0, : part.shape[1], : part.shape[2]]
            for tile in range(first, last, _PACKED_TILES):
                rows = slice(tile * TILE_ROWS, min(tile + _PACKED_TILES, last) * TILE_ROWS)
                part = left[:, inner, rows] if flip else left[:, rows, inner]
                copy(left_pack, part)
                packed, block = left_pack[0, : part.shape[1], : part.shape[2]], out[rows, columns]
                multiply(block, packed.T if flip else packed, factor, block if start else block[:0])


def product(left: Array, right: Array, flip: bool) -> Array:
    """``left @ right``, or ``left.T @ right``."""
    threads = team_size(left.size * right.shape[1])
    out = empty((left.shape[flip], right.shape[1]), left.dtype)
    packs = scratch((threads, 2, _PACK, _PACK), left.dtype)
    _product(threads, out, left[None], right[None], flip, packs)
    return out


def wide_product(x: Array, weight: Array) -> Array:
    """``x @ weight.T``. The result is small, so threads share the long axis and add up."""
    threads = team_size(max(len(x), WORK_PER_WEIGHT) * weight.size)
    height = min(len(x), _DOT_ROWS)
    width = min(_DOT_BYTES // (height * x.itemsize), x.shape[1])
    packs = scratch((threads, height, width + -width % _DOT_UNIT), x.dtype)
    sums = zeroed((threads, len(x), len(weight)), x.dtype)
    _wide_product(threads, x[None], weight, sums, packs)
    return aligned(sums.sum(0))


@parallel
def _batched_product(worker: Worker, out: Array, left: Array, right: Array) -> None:
    first, last = share(worker, len(out))
    for index in range(first, last):
        multiply(out[index], left[index], right[index], right[index, :0])


def batched_product(left: Array, right: Array) -> Array:
    """``left[i] @ right[i]``, for matrices that fit the cache. ``left`` may have any strides."""
    out = empty((*left.shape[:2], right.shape[2]), left.dtype)
    _batched_product(team_size(left.size * right.shape[2]), out, left, right)
    return out
