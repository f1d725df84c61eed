"""Pooling and unpooling of signals in tree order."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..checks import check_count
from ..graph.coarse import check_depth, cluster_sizes, derive_level, mean_shares
from ..graph.memo import Memo
from ..graph.tree_order import check_padded_signal, check_signal
from ..kernels import ops
from .signals import as_batch, like_batch


def levels_of(size: int) -> int:
    """The number of halvings in a pool of ``size``."""
    size = check_count("size", size)
    if size & (size - 1):
        raise ValueError(f"A pool's size must be a power of two (2, 4, 8, ...), got {size}.")
    return size.bit_length() - 1


class _TreeLayer(torch.nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.levels = levels_of(size)
        self.size = 1 << self.levels

    def extra_repr(self) -> str:
        return str(self.size)


class _Pool(_TreeLayer):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._memo = Memo()

    def reduce(self, x: Tensor, graph: Data) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, graph: Data) -> tuple[Tensor, Data]:
        check_padded_signal(x, graph)
        coarse = derive_level(graph, self.levels, self._memo)
        return self.reduce(x, graph), coarse


class PermutedMaxPool(_Pool):
    """The maximum over each cluster of a graph from :class:`GraclusCoarsen`.

    Fake nodes never win, and a cluster of fake nodes alone gives 0.

    Args:
        size: The number of nodes in a window, a power of two.

    Shapes:
        - **input:** ``x`` ``[..., N, F]``, and its graph or batch of graphs
        - **output:** ``[..., N / size, F]``, and the :func:`coarse_graph`
    """

    def reduce(self, x: Tensor, graph: Data) -> Tensor:
        mask = graph.real_mask.to(x.device)
        return like_batch(ops.max_pool(as_batch(x), mask, self.size), x)


class PermutedAvgPool(_Pool):
    """The mean over each cluster's original nodes, used like :class:`PermutedMaxPool`.

    Nodes count by their ``cluster_size``, so pooling by 2 twice equals pooling by 4.
    """

    def reduce(self, x: Tensor, graph: Data) -> Tensor:
        shares = mean_shares(x, cluster_sizes(graph), self.size)
        return like_batch(ops.window_sum(as_batch(x), shares), x)


class PermutedUnpool(_TreeLayer):
    """Gives each real node its cluster's value, and each fake node 0.

    Args:
        size: The size of the pool to undo.

    Shapes:
        - **input:** ``x`` ``[..., N / size, F]``, and the *fine* graph of ``N`` nodes
        - **output:** ``[..., N, F]``
    """

    def forward(self, x: Tensor, graph: Data) -> Tensor:
        check_depth(graph, self.levels)
        clusters = graph.num_nodes // self.size
        remedy = "Pass the graph that went into the pool, not the one that came out."
        check_signal(x, clusters, f"clusters of {self.size}", remedy)
        return like_batch(ops.unpool(as_batch(x), graph.real_mask.view(clusters, self.size)), x)
