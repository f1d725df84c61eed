"""A filter's backward pass where the matrix needs a gradient too, as learned edges do.

The recurrence and Clenshaw's sum are each other's adjoint. So each step adds to the gradient the
product of its source in the one and its target in the other, taken at the matrix's entries.
"""

from typing import Any

import numpy as np

from .buffers import Array, empty
from .conv import Pass, backward_by_basis
from .jit import inlined
from .recurrence import own_rows
from .simd import REGISTER_BYTES, fma, keep_rolled, lane_sums, length, load, store, zeros
from .sparse_product import Matrix
from .team import Worker, parallel
from .weights import add_up


@inlined
def _add_products(sums: Any, left: Array, row: Any, right: Array, neighbor: Any) -> Any:
    """``sums + left[row] * right[neighbor]``, folded into one register."""
    width, lanes = left.shape[1], length(sums)
    tail = width - width % lanes
    for column in range(0, tail, lanes):
        keep_rolled()
        factor = load(sums, left, row, column, lanes)
        sums = fma(factor, load(sums, right, neighbor, column, lanes), sums)
    if tail < width:  # Apart, so that the loop tests for no mask.
        factor = load(sums, left, row, tail, width - tail)
        sums = fma(factor, load(sums, right, neighbor, tail, width - tail), sums)
    return sums


@parallel
def _add_sampled_products(
    worker: Worker, totals: Array, matrix: Matrix, left: Array, right: Array, scale: int
) -> None:
    """Add each ``left[k] @ right[k].T`` at the entries, all but the first times ``scale``."""
    pointers, neighbors, _, rows = matrix
    zero, nodes = zeros(left, REGISTER_BYTES), left.shape[1]
    first, last = own_rows(worker, pointers, np.intp(0), nodes, np.intp(0), nodes)
    for index in range(np.uintp(first), np.uintp(last)):
        row = np.uintp(rows[index]) if len(rows) else index
        for entry in range(pointers[index], pointers[index + np.uintp(1)]):
            neighbor, sums = neighbors[entry], zero
            for step in range(1, len(left)):
                keep_rolled()
                sums = _add_products(sums, left[step], row, right[step], neighbor)
            sums = fma(scale, sums, _add_products(zero, left[0], row, right[0], neighbor))
            total = lane_sums(sums)
            store(fma(1, total, load(total, totals, 0, entry, 1)), totals, 0, entry, 1)


def _add_steps(totals: Array, matrix: Matrix, trip: Pass, left: Array, right: Array) -> None:
    """Add what the steps between the planes ``right`` and ``left`` give, group by group."""
    (samples, _, channels), size = trip.narrow.shape, trip.layout.group_size
    scale = 2 if trip.waves.chebyshev else 1
    for group in range(trip.layout.groups if trip.layout.orders > 1 else 0):
        used = min(size, samples - group * size) * channels  # The padding may hold anything.
        planes = left[group, ..., :used], right[group, ..., :used]
        _add_sampled_products(trip.threads, totals, matrix, *planes, scale)


def backward(
    grad: Array,
    x: Array,
    weight: Array,
    matrix: Matrix,
    transpose: Matrix,
    chebyshev: bool,
    need_x: bool,
) -> tuple[Array | None, Array, Array, Array]:
    """The gradients of ``x``, ``weight``, the bias, and both sides' values.

    The output does not depend on the transpose's values, so their gradient is zero.
    """
    orders, out_channels, in_channels = weight.shape
    widens, wide_channels = in_channels <= out_channels, max(in_channels, out_channels)
    expanded, sides = (x, (matrix, transpose)) if widens else (grad, (transpose, matrix))
    x_grad = empty(x.shape if need_x else (0,), x.dtype)
    weight_grad, bias_grad = np.zeros(weight.shape, x.dtype), np.zeros(out_channels, x.dtype)
    values_grad = np.zeros((2, len(matrix[1])), x.dtype)
    waves = Pass(expanded, orders, wide_channels, matrix, chebyshev).waves
    samples = waves.size * waves.layout.group_size  # All planes are kept for so many at a time.
    for first in range(0, len(x), samples):
        part = slice(first, first + samples)
        summed = x_grad[part] if widens and need_x else empty(expanded[part].shape, x.dtype)
        trip = Pass(expanded[part], orders, wide_channels, sides[0], chebyshev)
        adjoint = Pass(summed, orders, wide_channels, sides[1], chebyshev)
        basis, sums = (trip.layout.allocate(trip.layout.groups, x.dtype) for _ in range(2))
        if widens:
            shares, bias_part = trip.correlate(trip.waves.expanded(basis), grad[part])
            weight_part = add_up(shares.swapaxes(2, 3))
            adjoint.sum_mixed(grad[part], weight, kept=sums)
            _add_steps(values_grad, matrix, trip, sums[:, 1:], basis[:, :-1])
        else:
            x_part, weight_part, bias_part = backward_by_basis(
                trip, x[part], weight, need_x, need_weight=True, kept=basis
            )
            if need_x:
                x_grad[part] = x_part
            adjoint.sum_mixed(x[part], weight.swapaxes(1, 2), kept=sums)  # The forward pass again.
            _add_steps(values_grad, matrix, trip, basis[:, :-1], sums[:, 1:])
        weight_grad += weight_part
        bias_grad += bias_part
    return x_grad if need_x else None, weight_grad, bias_grad, values_grad
