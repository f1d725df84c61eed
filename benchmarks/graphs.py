"""Generated graphs of any size."""

import torch
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_cheb_coarsen import gaussian_knn_graph


def _undirected(source, target, num_nodes):
    edge_index, _ = remove_self_loops(torch.stack([source, target]))
    return Data(edge_index=to_undirected(edge_index, num_nodes=num_nodes), num_nodes=num_nodes)


def mesh(num_nodes):
    """A triangulated square grid."""
    side = round(num_nodes**0.5)
    ids = torch.arange(side * side).view(side, side)
    pairs = (ids[:, :-1], ids[:, 1:]), (ids[:-1], ids[1:]), (ids[:-1, :-1], ids[1:, 1:])
    ends = (torch.cat([pair[end].flatten() for pair in pairs]) for end in (0, 1))
    return _undirected(*ends, side * side)


def road(num_nodes):
    """Weighted, of low degree, and numbered in no spatial order."""
    return gaussian_knn_graph(torch.rand(num_nodes, 2), k=3)


def hubs(num_nodes):
    """Each node links to four others, and mostly to the first few."""
    source = torch.arange(num_nodes).repeat(4)
    return _undirected(source, (torch.rand(len(source)) ** 5 * num_nodes).long(), num_nodes)


def star(num_nodes):
    leaves = torch.arange(1, num_nodes)
    return _undirected(torch.zeros_like(leaves), leaves, num_nodes)
