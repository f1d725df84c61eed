"""Large dense layers. Threads share the columns of the input, or its rows if those are more."""

import numpy as np

from .buffers import Array, aligned, empty, scratch
from .jit import helper
from .matmul import multiply
from .team import Worker, parallel, share, team_size

_BLOCK_COLUMNS = 128
_BLOCK_ROWS = 192
_BLOCK_DEPTH = 1024


@helper
def add_block_product(out: Array, features: Array, weight: Array, transposed: Array) -> None:
    """``out += features @ weight.T``, with ``transposed`` as working memory."""
    for unit in range(weight.shape[0]):
        for column in range(weight.shape[1]):
            transposed[column, unit] = weight[unit, column]
    multiply(out, features, transposed[: weight.shape[1]], out)


def allocate_sums(threads: int, samples: int, weight: Array, columns: int) -> tuple[Array, Array]:
    """Each thread's ``out`` and ``transposed`` for :func:`add_block_product`."""
    sums = scratch((threads, samples, len(weight)), weight.dtype)
    sums.fill(0)
    return sums, scratch((threads, columns, len(weight)), weight.dtype)


@parallel
def _wide_product(worker: Worker, x: Array, weight: Array, sums: Array, transposed: Array) -> None:
    rank = worker.rank
    first, last = share(worker, -(-x.shape[1] // _BLOCK_COLUMNS))
    for block in range(first, last):
        columns = slice(block * _BLOCK_COLUMNS, (block + 1) * _BLOCK_COLUMNS)
        add_block_product(sums[rank], x[:, columns], weight[:, columns], transposed[rank])


@parallel
def _product(worker: Worker, out: Array, left: Array, right: Array) -> None:
    row_blocks = -(-len(out) // _BLOCK_ROWS)
    first, last = share(worker, row_blocks * -(-out.shape[1] // _BLOCK_COLUMNS))
    for task in range(first, last):
        column_block, row_block = divmod(task, row_blocks)
        rows = slice(row_block * _BLOCK_ROWS, (row_block + 1) * _BLOCK_ROWS)
        columns = slice(column_block * _BLOCK_COLUMNS, (column_block + 1) * _BLOCK_COLUMNS)
        block = out[rows, columns]
        for start in range(0, len(right), _BLOCK_DEPTH):
            inner = slice(start, start + _BLOCK_DEPTH)
            multiply(block, left[rows, inner], right[inner, columns], block if start else block[:0])


def product(left: Array, right: Array) -> Array:
    """``left @ right``, where the rows of ``right`` are contiguous."""
    out = empty((len(left), right.shape[1]), left.dtype)
    _product(team_size(len(left) * right.size), out, left, right)
    return out


def forward(x: Array, weight: Array) -> Array:
    """``x @ weight.T``."""
    if len(x) >= x.shape[1]:
        transposed = scratch(weight.T.shape, x.dtype)
        np.copyto(transposed, weight.T)
        return product(x, transposed)
    threads = team_size(len(x) * weight.size)
    sums, transposed = allocate_sums(threads, len(x), weight, _BLOCK_COLUMNS)
    _wide_product(threads, x, weight, sums, transposed)
    return aligned(sums.sum(0))
