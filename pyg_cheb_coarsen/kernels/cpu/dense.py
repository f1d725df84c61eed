"""The dense layer that follows the filters: few rows, and very many columns that threads share."""

from .jit import helper
from .matmul import multiply
from .memory import Array, aligned, empty, scratch
from .team import Worker, parallel, share, team_size

_BLOCK_COLUMNS = 128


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
def _dense_forward(worker: Worker, x: Array, weight: Array, sums: Array, transposed: Array) -> None:
    first, last = share(worker, -(-x.shape[1] // _BLOCK_COLUMNS))
    for block in range(first, last):
        columns = slice(block * _BLOCK_COLUMNS, (block + 1) * _BLOCK_COLUMNS)
        add_block_product(
            sums[worker.rank], x[:, columns], weight[:, columns], transposed[worker.rank]
        )


@parallel
def _dense_backward(
    worker: Worker, grad: Array, x: Array, weight: Array, x_grad: Array, weight_grad: Array
) -> None:
    first, last = share(worker, -(-x.shape[1] // _BLOCK_COLUMNS))
    for block in range(first, last):
        columns = slice(block * _BLOCK_COLUMNS, (block + 1) * _BLOCK_COLUMNS)
        multiply(x_grad[:, columns], grad, weight[:, columns], grad[:0])
        multiply(weight_grad[:, columns], grad.T, x[:, columns], grad[:0])


def forward(x: Array, weight: Array) -> Array:
    """``x @ weight.T``."""
    threads = team_size(len(x) * weight.size)
    sums, transposed = allocate_sums(threads, len(x), weight, _BLOCK_COLUMNS)
    _dense_forward(threads, x, weight, sums, transposed)
    return aligned(sums.sum(0))


def backward(grad: Array, x: Array, weight: Array) -> tuple[Array, Array]:
    x_grad, weight_grad = empty(x.shape, x.dtype), empty(weight.shape, x.dtype)
    _dense_backward(team_size(len(x) * weight.size), grad, x, weight, x_grad, weight_grad)
    return x_grad, weight_grad
