"""The maximum over windows of adjacent nodes."""

import numpy as np

from .buffers import Array, empty
from .simd import REGISTER_BYTES, fma, length, load, store, where_above, where_equal, zeros
from .team import Worker, parallel, share, team_size

_NO_WINNER = -1


@parallel
def _pool_forward(
    worker: Worker, x: Array, real: Array, size: int, floor: float, out: Array, winners: Array
) -> None:
    zero = zeros(x, REGISTER_BYTES)
    first, last = share(worker, len(out))
    node = first * size % len(real)
    for window in range(first, last):
        for column in range(0, x.shape[1], length(zero)):
            count = x.shape[1] - column
            best, winner, any_real = fma(0, zero, floor), fma(0, zero, _NO_WINNER), False
            for place in range(size):
                if real[node + place]:
                    value = load(zero, x, window * size + place, column, count)
                    if floor < 0 and not any_real:  # It wins even if it is -inf.
                        winner = fma(0, zero, place)
                    winner = where_above(value, best, place, winner)
                    best, any_real = where_above(value, best, value, best), True
            store(best if any_real else zero, out, window, column, count)
            store(winner, winners, window, column, count)
        node = node + size if node + size < len(real) else 0


@parallel
def _pool_backward(worker: Worker, grad: Array, winners: Array, size: int, x_grad: Array) -> None:
    zero = zeros(grad, REGISTER_BYTES)
    first, last = share(worker, len(grad))
    for window in range(first, last):
        for place in range(size):
            for column in range(0, grad.shape[1], length(zero)):
                count = grad.shape[1] - column
                winner = load(zero, winners, window, column, count)
                value = where_equal(winner, place, load(zero, grad, window, column, count), zero)
                store(value, x_grad, window * size + place, column, count)


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[2])


def forward(x: Array, real: Array, size: int, relu: bool) -> tuple[Array, Array]:
    """The maxima, and each one's place in its window, as floats so that they share its lanes."""
    shape = (len(x), x.shape[1] // size, x.shape[2])
    out, winners = empty(shape, x.dtype), empty(shape, x.dtype)
    floor = 0.0 if relu else -np.inf
    _pool_forward(team_size(8 * x.size), _rows(x), real, size, floor, _rows(out), _rows(winners))
    return out, winners


def backward(grad: Array, winners: Array, size: int) -> Array:
    x_grad = empty((len(grad), grad.shape[1] * size, grad.shape[2]), grad.dtype)
    _pool_backward(team_size(8 * x_grad.size), _rows(grad), _rows(winners), size, _rows(x_grad))
    return x_grad
