"""The compiled twin of the Laplacian in ``graph/laplacian.py``, for graphs without gradients."""

from typing import Any

import numpy as np

from ..sparse import ROW_WINDOW
from .buffers import Array
from .edges import sort_by_node
from .jit import kernel

_MIN_SORTED_NODES = 8192  # A CPU learns the lengths of fewer rows by heart.
_LENGTH_CLASSES = 32


@kernel
def _sort_rows(rows: Array, lengths: Array) -> None:
    """Order each window by length, so that the CPU foresees where a short row's loop ends."""
    keys = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        keys[row] = row // ROW_WINDOW * _LENGTH_CLASSES + min(lengths[row], _LENGTH_CLASSES - 1)
    _, order = sort_by_node(keys, (len(rows) // ROW_WINDOW + 1) * _LENGTH_CLASSES)
    for place in range(len(rows)):
        rows[place] = order[place]


@kernel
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
    """``scale * L - shift * I`` as the fields of a ``SparseMatrix``, without its zeros.

    ``scale`` has a value for each node, one for all, or none for 1 over the largest entry of L.
    With ``fixed_shape``, the zeros stay and ``rows`` is never empty.
    """
    source, target = edge_index[0], edge_index[1]
    diagonal, factors = np.empty(num_nodes), np.empty((2, num_nodes))
    lengths = np.empty((2, num_nodes), np.int32)
    for node in range(num_nodes):  # numba is slow to compile `zeros` and `ones`.
        diagonal[node] = lengths[0, node] = lengths[1, node] = 0
        factors[0, node] = factors[1, node] = 1
    for edge in range(len(source)):
        if source[edge] != target[edge]:
            diagonal[source[edge]] += weight[edge]
    if normalized:
        for node in range(num_nodes):
            inverse = 1 / diagonal[node] if diagonal[node] else 0.0
            factors[0, node] = np.sqrt(inverse) if symmetric else inverse
            factors[1, node] = factors[0, node] if symmetric else 1.0
            diagonal[node] = 1

    count = len(source) + num_nodes
    entries, ends, largest = np.empty(count), np.empty((2, count), np.uint32), 0.0
    for entry in range(count):
        row = column = entry - len(source)
        if entry >= len(source):
            entries[entry] = diagonal[row]
        else:
            row, column = source[entry], target[entry]
            value = -weight[entry] * factors[0, row] * factors[1, column]
            entries[entry] = value if row != column else 0.0
        ends[0, entry], ends[1, entry], largest = column, row, max(largest, entries[entry])

    default_scale = 1 / largest if largest else 0.0
    for entry in range(count):
        entries[entry] *= (
            scale[min(ends[1, entry], len(scale) - 1)] if len(scale) else default_scale
        )
        entries[entry] -= shift if entry >= len(source) else 0
        for side in range(2):
            lengths[side, ends[side, entry]] += fixed_shape or entries[entry] != 0

    is_sorted = fixed_shape or num_nodes >= _MIN_SORTED_NODES
    rows = np.empty((2, num_nodes if is_sorted else 0), np.int32)
    pointers, places = np.empty((2, num_nodes + 1), np.int32), np.empty(lengths.shape, np.int32)
    for side in range(2):
        _sort_rows(rows[side], lengths[side])
        pointers[side, 0] = 0
        for index in range(num_nodes):
            row = rows[side, index] if rows.size else index
            places[side, row] = pointers[side, index]
            pointers[side, index + 1] = pointers[side, index] + lengths[side, row]

    neighbors = np.empty((2, pointers[0, -1]), np.int32)
    values = np.empty(neighbors.shape, weight.dtype)
    for side in range(2):
        for entry in range(count):
            if fixed_shape or entries[entry] != 0:
                place = places[side, ends[side, entry]]
                neighbors[side, place], values[side, place] = ends[1 - side, entry], entries[entry]
                places[side, ends[side, entry]] = place + 1
    return pointers, neighbors, values, rows
