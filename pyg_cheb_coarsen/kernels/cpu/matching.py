"""Graclus matching on an undirected CSR graph ``(pointers, neighbors, weights)``."""

from typing import Any

import numpy as np

from .buffers import Array
from .jit import helper, kernel

UNMATCHED = -1


@kernel
def read_symmetric(source: Array, target: Array, weight: Array, num_nodes: int) -> Any:
    """``W`` and its degrees, and whether they can stand for :func:`symmetrize` at half the size.

    They can if the edges are sorted, as PyG leaves them, and have equal reverses, no loops and no
    zeros. Each node's reverse edges then turn up in order.
    """
    pointers, degrees = np.zeros(num_nodes + 1, np.int64), np.zeros(num_nodes)
    neighbors, is_valid = np.empty(len(source), np.uint32), True
    for edge in range(len(source)):
        node = np.uint32(source[edge])
        is_valid &= node >= source[max(edge - 1, 0)] and node != target[edge] and weight[edge] > 0
        pointers[node + 1], neighbors[edge] = edge + 1, target[edge]
        degrees[node] += weight[edge]
    for row in range(num_nodes):  # A node without edges ends where the one before it does.
        pointers[row + 1] = max(pointers[row + 1], pointers[row])
    reverses = pointers.copy()
    for edge in range(len(source) if is_valid else 0):
        other = neighbors[edge]
        reverse, reverses[other] = reverses[other], reverses[other] + 1
        is_valid = reverse < pointers[other + 1] and neighbors[reverse] == source[edge]
        if not (is_valid and weight[reverse] == weight[edge]):
            is_valid = False
            break
    return (pointers, neighbors, weight), degrees, is_valid


@kernel
def symmetrize(source: Array, target: Array, weight: Array, num_nodes: int) -> Any:
    """``W + Wᵀ`` without loops and zeros, parallel edges unmerged; and its weighted degrees."""
    pointers = np.zeros(num_nodes + 2, np.int64)
    for edge in range(len(source)):
        if source[edge] != target[edge] and weight[edge] > 0:
            pointers[source[edge] + 2] += 1
            pointers[target[edge] + 2] += 1
    for node in range(2, num_nodes + 2):
        pointers[node] += pointers[node - 1]
    neighbors, weights = np.empty(pointers[-1], np.uint32), np.empty(pointers[-1], np.float64)
    degrees = np.zeros(num_nodes)
    for edge in range(len(source)):
        if source[edge] != target[edge] and weight[edge] > 0:
            for node, other in ((source[edge], target[edge]), (target[edge], source[edge])):
                entry = pointers[node + 1]
                neighbors[entry], weights[entry] = other, weight[edge]
                pointers[node + 1] = entry + 1
                degrees[node] += weight[edge]
    return (pointers[:-1], neighbors, weights), degrees


@kernel
def match(graph: Any, degrees: Array, order: Array, labels: Array) -> Array:
    """Each node's partner under the greedy normalised cut. The lowest label wins a tie."""
    pointers, neighbors, weights = graph
    partners = np.full(len(order), UNMATCHED, np.int32)
    summed = np.zeros(len(order))
    for node in order:
        if partners[node] != UNMATCHED:
            continue
        for entry in range(pointers[node], pointers[node + 1]):
            summed[neighbors[entry]] += weights[entry]
        best, best_score = UNMATCHED, -1.0
        for entry in range(pointers[node], pointers[node + 1]):
            other = neighbors[entry]
            if summed[other] > 0 and partners[other] == UNMATCHED:
                score = summed[other] * (1 / degrees[node] + 1 / degrees[other])
                if score > best_score or (score == best_score and labels[other] < labels[best]):
                    best, best_score = other, score
            summed[other] = 0
        if best != UNMATCHED:
            partners[node], partners[best] = best, node
    return partners


@helper
def _pair_or_wait(partners: Array, waiting: int, node: int) -> int:
    """Pair ``node`` with the one that waits, if it is still single. Returns who waits now."""
    if waiting in (UNMATCHED, node) or partners[waiting] != UNMATCHED:
        return node
    partners[node], partners[waiting] = waiting, node
    return UNMATCHED


@kernel
def pair_singles(graph: Any, order: Array, partners: Array) -> None:
    """Pair the nodes left single: first those with a common neighbour, then any two."""
    pointers, neighbors, _ = graph
    waiting_at = np.full(len(order), UNMATCHED, np.int64)
    for node in order:
        for entry in range(pointers[node], pointers[node + 1]):
            if partners[node] != UNMATCHED:
                break
            hub = neighbors[entry]
            waiting_at[hub] = _pair_or_wait(partners, waiting_at[hub], node)
    waiting = UNMATCHED
    for node in order:
        if partners[node] == UNMATCHED:
            waiting = _pair_or_wait(partners, waiting, node)


@kernel
def form_clusters(partners: Array, order: Array, degrees: Array) -> Any:
    """Each node's cluster and side in it; each cluster's degree; the clusters in visiting order.

    Clusters are stored in the order of their lowest nodes, which keeps a mesh's neighbours close
    in memory. The node that was visited first is on side 0.
    """
    clusters, sides = np.empty(len(order), np.uint32), np.zeros(len(order), np.uint8)
    cluster_degrees, count = np.zeros(len(order)), 0
    for node, partner in enumerate(partners):
        if partner == UNMATCHED or partner > node:
            clusters[node], count = count, count + 1
        else:
            clusters[node] = clusters[partner]
        cluster_degrees[clusters[node]] += degrees[node]
    visited, count = np.empty(count, np.int64), 0
    for node in order:
        if sides[node] == 0:
            visited[count], count = clusters[node], count + 1
            if partners[node] != UNMATCHED:
                sides[partners[node]] = 1
    return clusters, sides, cluster_degrees[:count], visited


@kernel
def contract(graph: Any, partners: Array, clusters: Array, num_clusters: int) -> Any:
    """The graph between clusters, without loops and with parallel edges summed."""
    pointers, neighbors, weights = graph
    new_pointers = np.zeros(num_clusters + 1, np.int64)
    new_neighbors, new_weights = np.empty_like(neighbors), np.empty_like(weights)
    entry_of = np.full(num_clusters, -1, np.int64)
    count = 0
    for node, partner in enumerate(partners):
        if partner != UNMATCHED and partner < node:
            continue
        cluster, row_start = clusters[node], count
        for member in (np.int64(node), np.int64(partner)):
            if member == UNMATCHED:
                continue
            for entry in range(pointers[member], pointers[member + 1]):
                other = clusters[neighbors[entry]]
                if entry_of[other] >= row_start:
                    new_weights[entry_of[other]] += weights[entry]
                elif other != cluster:
                    new_neighbors[count], new_weights[count] = other, weights[entry]
                    entry_of[other], count = count, count + 1
        new_pointers[cluster + 1] = count
    return new_pointers, new_neighbors[:count], new_weights[:count]
