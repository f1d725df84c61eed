"""Repeats the matching level by level, and lays the result out as binary trees."""

import numpy as np

MAX_LEVELS = 24
MAX_PADDED_NODES = 200_000_000


def tree_positions(
    edge_index: np.ndarray,
    weight: np.ndarray,
    num_nodes: int,
    levels: int,
    seed: int | None,
    compact: bool,
) -> tuple[np.ndarray, int]:
    """Each node's place among the leaves, and the number of leaves. The edges must be checked."""
    from ..kernels.cpu import matching

    source, target = np.ascontiguousarray(edge_index)
    graph, degrees, is_symmetric = matching.read_symmetric(source, target, weight, num_nodes)
    if not is_symmetric:
        graph, degrees = matching.symmetrize(source, target, weight, num_nodes)
    # A node's label is its number by the paper's rule, and `by_label` lists the nodes by it.
    labels = by_label = np.arange(num_nodes)
    steps = []
    for level in range(levels):
        if level == 0 and seed is not None:
            order = np.random.default_rng(seed).permutation(num_nodes)
        else:
            order = by_label[np.argsort(degrees[by_label], kind="stable")]
        partners = matching.match(graph, degrees, order, labels)
        if compact:
            matching.pair_singles(graph, order, partners)
        clusters, sides, degrees, by_label = matching.form_clusters(partners, order, degrees)
        labels = np.empty_like(by_label)
        labels[by_label] = np.arange(len(by_label))
        steps.append((clusters, sides))
        if level + 1 < levels:
            graph = matching.contract(graph, partners, clusters, len(labels))

    num_leaves = len(labels) << levels
    if num_leaves > MAX_PADDED_NODES:
        raise ValueError(
            f"{levels} levels would pad {num_nodes:,} nodes to {num_leaves:,}, and the limit is "
            f"{MAX_PADDED_NODES:,}. Use compact=True or fewer levels."
        )
    positions = labels
    for clusters, sides in reversed(steps):
        positions = 2 * positions[clusters] + sides
    return positions, num_leaves
