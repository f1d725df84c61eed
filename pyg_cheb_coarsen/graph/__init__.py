"""Graphs as tensors: adjacencies, Laplacians, the matching, tree order and coarse levels."""

from .coarse import coarse_graph
from .knn import gaussian_knn_graph
from .tree_order import drop_fake, from_tree_order, to_tree_order

__all__ = ["coarse_graph", "drop_fake", "from_tree_order", "gaussian_knn_graph", "to_tree_order"]
