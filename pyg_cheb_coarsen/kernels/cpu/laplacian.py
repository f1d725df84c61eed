"""The compiled twin of the Laplacian in ``graph/laplacian.py``, for graphs without gradients."""

from typing import Any

import numpy as np

from .buffers import Array
from .jit import kernel


@kernel
def laplacian_csr(
    edge_index: Array,
    weight: Array,
    num_nodes: int,
    normalized: bool,
    symmetric: bool,
    scale: Array,
    shift: float,
) -> Any:
    """``scale * L - shift * I`` as the fields of a ``SparseMatrix``, without its zeros.

    ``scale`` has a value for each node, one for all, or none for 1 over the largest entry of L.
    """
    source, target = edge_index[0], edge_index[1]
    diagonal = np.zeros(num_nodes)
    for edge in range(len(source)):
        if source[edge] != target[edge]:
            diagonal[source[edge]] += weight[edge]
    factors = np.ones((2, num_nodes))
    if normalized:
        for node in range(num_nodes):
            inverse = 1 / diagonal[node] if diagonal[node] else 0.0
            factors[0, node] = np.sqrt(inverse) if symmetric else inverse
            factors[1, node] = factors[0, node] if symmetric else 1.0
            diagonal[node] = 1

    count = len(source) + num_nodes
    entries, ends, largest = np.zeros(count), np.empty((2, count), np.uint32), 0.0
    for entry in range(count):
        row = column = entry - len(source)
        if entry >= len(source):
            entries[entry] = diagonal[row]
        else:
            row, column = source[entry], target[entry]
            if row != column:
                entries[entry] = -weight[entry] * factors[0, row] * factors[1, column]
        ends[0, entry], ends[1, entry], largest = column, row, max(largest, entries[entry])

    default_scale = 1 / largest if largest else 0.0
    pointers = np.zeros((2, num_nodes + 2), np.int32)
    for entry in range(count):
        entries[entry] *= (
            scale[min(ends[1, entry], len(scale) - 1)] if len(scale) else default_scale
        )
        entries[entry] -= shift if entry >= len(source) else 0
        for side in range(2):
            pointers[side, ends[side, entry] + 2] += entries[entry] != 0
    for side in range(2):
        for node in range(2, num_nodes + 2):
            pointers[side, node] += pointers[side, node - 1]

    neighbors = np.empty((2, pointers[0, -1]), np.int32)
    values = np.empty(neighbors.shape, weight.dtype)
    for side in range(2):
        for entry in range(count):
            if entries[entry] != 0:
                place = pointers[side, ends[side, entry] + 1]
                neighbors[side, place], values[side, place] = ends[1 - side, entry], entries[entry]
                pointers[side, ends[side, entry] + 1] = place + 1
    return pointers[:, :-1], neighbors, values
