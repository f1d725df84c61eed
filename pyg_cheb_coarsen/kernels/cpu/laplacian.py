"""The compiled twin of the Laplacian in ``graph/laplacian.py``, for graphs without gradients.

A new graph at each step pays for it each time, so it stores nothing for an edge but the result.
Side 0 has a row for each target, and side 1 for each source.
"""

from typing import Any

import numpy as np

from ..sparse import ROW_WINDOW
from .buffers import Array, working
from .edges import counting_sort
from .jit import helper, kernel

_MIN_SORTED_NODES = 8192  # A CPU learns the lengths of fewer rows by heart.
_LENGTH_CLASSES = 32
_INDEX, _EXACT = np.dtype(np.int32), np.dtype(np.float64)


@helper
def _read_edge(edge_index: Array, weight: Array, edge: int) -> Any:
    """Its ends and its weight, which is 0 for a loop."""
    source, target = edge_index[0, edge], edge_index[1, edge]
    value = weight[edge] if len(weight) else 1.0
    return source, target, 0.0 if source == target else value


@kernel
def _fill(
    edge_index: Array,
    weight: Array,
    normalized: bool,
    symmetric: bool,
    scale: Array,
    shift: float,
    fixed_shape: bool,
    by_node: Array,
    places: Array,
    classes: Array,
    pointers: Array,
    neighbors: Array,
    values: Array,
    rows: Array,
) -> int:
    """Returns the number of entries of a side. The second side's follow the first's."""
    diagonal, source_factors, target_factors = by_node[0], by_node[1], by_node[2]
    edges, nodes = edge_index.shape[1], len(diagonal)
    lengths = places  # Each row's length gives way to the place of its next entry.
    for node in range(nodes):
        diagonal[node] = lengths[0, node] = lengths[1, node] = 0
    has_negative = False
    for edge in range(edges):
        source, target, value = _read_edge(edge_index, weight, edge)
        if fixed_shape or value != 0:
            diagonal[source] += value
            lengths[0, target] += 1
            lengths[1, source] += 1
            has_negative |= value < 0

    largest = 0.0
    for node in range(nodes):
        source_factors[node] = target_factors[node] = 1
        if normalized:
            inverse = 1 / diagonal[node] if diagonal[node] else 0.0
            source_factors[node] = np.sqrt(inverse) if symmetric else inverse
            target_factors[node] = source_factors[node] if symmetric else 1.0
            diagonal[node] = 1
        largest = max(largest, diagonal[node])
    for edge in range(edges if has_negative else 0):  # Or else the largest is on the diagonal.
        source, target, value = _read_edge(edge_index, weight, edge)
        largest = max(largest, -value * source_factors[source] * target_factors[target])

    default_scale = 1 / largest if largest else 0.0
    for node in range(nodes):
        factor = scale[min(node, len(scale) - 1)] if len(scale) else default_scale
        source_factors[node] *= -factor
        diagonal[node] = diagonal[node] * factor - shift
        for side in range(2):
            lengths[side, node] += fixed_shape or diagonal[node] != 0

    count = 0
    for side in range(2):
        # In the order of their lengths, the CPU foresees where short rows end.
        for top in range(0, rows.shape[1], ROW_WINDOW):
            window = slice(top, top + ROW_WINDOW)
            counting_sort(lengths[side][window], classes, rows[side][window], top)
        start, count = count, 0
        pointers[side, 0] = 0
        for index in range(nodes):
            row = np.uintp(rows[side, index] if rows.size else index)
            length, places[side, row] = lengths[side, row], count
            pointers[side, index + 1] = count = count + length
            if fixed_shape or diagonal[row] != 0:
                neighbors[start + count - 1], values[start + count - 1] = row, diagonal[row]

    for edge in range(edges):
        source, target, value = _read_edge(edge_index, weight, edge)
        if fixed_shape or value != 0:
            value *= source_factors[source] * target_factors[target]
            first, second = places[0, target], places[1, source]
            places[0, target], places[1, source] = first + 1, second + 1
            neighbors[np.uintp(first)], values[np.uintp(first)] = source, value
            neighbors[np.uintp(count + second)], values[np.uintp(count + second)] = target, value
    return count


def laplacian_csr(
    edge_index: Array,
    weight: Array,
    num_nodes: int,
    normalized: bool,
    symmetric: bool,
    scale: Array,
    shift: float,
    fixed_shape: bool,
) -> Any:
    """``scale * L - shift * I`` as the fields of a ``SparseMatrix``. The node ids must be valid.

    An empty ``weight`` stands for ones. ``scale`` has a value for each node, one for all, or none
    for 1 over the largest entry of L. Loops, weights of 0 and zeros on the diagonal are left out,
    except with ``fixed_shape``, where ``rows`` is never empty either.
    """
    room, is_sorted = 2 * (edge_index.shape[1] + num_nodes), num_nodes >= _MIN_SORTED_NODES
    pointers = working((2, num_nodes + 1), _INDEX)
    neighbors, values = working((room,), _INDEX), working((room,), weight.dtype)
    rows = working((2, num_nodes if is_sorted or fixed_shape else 0), _INDEX)
    settings = normalized, symmetric, scale, shift, fixed_shape
    spare = working((3, num_nodes), _EXACT), working((2, num_nodes), _INDEX)
    classes = working((_LENGTH_CLASSES + 2,), _INDEX)
    fields = pointers, neighbors, values, rows
    # Unsigned ids spare numba its test for negative ones.
    count = _fill(edge_index.view("u8"), weight, *settings, *spare, classes, *fields)
    return pointers, *(field[: 2 * count].reshape(2, count) for field in (neighbors, values)), rows
