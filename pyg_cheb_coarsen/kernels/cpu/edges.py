"""Sorting edges by node, in linear time."""

import numpy as np

from .buffers import Array
from .jit import helper, kernel


@helper
def counting_sort(keys: Array, starts: Array, order: Array, first: int) -> None:
    """Fill ``order`` with the stable order of ``keys``, counted from ``first``.

    ``starts[key]`` becomes the start of each run. It has two spare places at its end, and keys that
    would reach them count as the highest.
    """
    highest = np.uintp(len(starts) - 3)
    for key in range(len(starts)):
        starts[key] = 0
    counts, ends = starts[2:], starts[1:]
    for place in range(len(keys)):
        counts[min(np.uintp(keys[place]), highest)] += 1
    total = 0
    for key in range(len(counts)):
        counts[key] = total = total + counts[key]
    for place in range(len(keys)):
        run = min(np.uintp(keys[place]), highest)
        order[np.uintp(ends[run])] = first + place
        ends[run] += 1


@kernel
def sort_by_node(nodes: Array, num_nodes: int) -> tuple[Array, Array]:
    """Where each node's run starts, and the stable order that sorts the valid ids ``nodes``."""
    pointers, order = np.empty(num_nodes + 2, np.int32), np.empty(len(nodes), np.int64)
    counting_sort(nodes, pointers, order, np.intp(0))
    return pointers[:-1], order
