"""Sorting edges by node, in linear time."""

import numpy as np

from .buffers import Array
from .jit import kernel


@kernel
def sort_by_node(nodes: Array, num_nodes: int) -> tuple[Array, Array]:
    """A stable counting sort: where each node's run starts, and the order that sorts ``nodes``."""
    pointers = np.zeros(num_nodes + 2, np.int32)
    for node in nodes:
        pointers[node + 2] += 1
    for node in range(2, num_nodes + 2):
        pointers[node] += pointers[node - 1]
    order = np.empty(len(nodes), np.int64)
    for place, node in enumerate(nodes):
        order[pointers[node + 1]] = place
        pointers[node + 1] += 1
    return pointers[:-1], order
