"""The paper's similarity graph."""

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from ..checks import check_count

_ROWS_AT_ONCE = 1024


def _approximate_neighbors(points: Any, k: int, metric: str, seed: int) -> tuple[Any, Any]:
    try:
        from pynndescent import NNDescent
    except ImportError as error:
        raise ImportError("approximate=True needs pynndescent: pip install pynndescent") from error

    count = min(max(k + 1, 30), points.shape[0])  # Its recall is poor with fewer candidates.
    index = NNDescent(points, metric=metric, n_neighbors=count, random_state=seed)
    neighbors, distances = index.neighbor_graph
    is_self = neighbors == np.arange(len(neighbors))[:, None]
    others = np.argsort(is_self, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, others, 1), np.take_along_axis(neighbors, others, 1)


def gaussian_knn_graph(
    points: Any, k: int, metric: str = "euclidean", approximate: bool = False, seed: int = 0
) -> Data:
    r"""Connect each point to its ``k`` nearest, with :math:`W_{ij} = \exp(-d_{ij}^2 / \sigma^2)`.

    :math:`\sigma` is the mean distance to the k-th neighbour. The graph is made undirected by the
    maximum, and has no loops.

    Args:
        points: ``[N, D]``, as a tensor, a NumPy array or a SciPy sparse matrix.
        k: The number of neighbours, below ``N``.
        metric: A distance that scikit-learn knows, such as ``"cosine"``.
        approximate: Search with pynndescent, which is faster from about 100,000 points.
        seed: The seed of the approximate search.
    """
    from sklearn import config_context, get_config
    from sklearn.neighbors import NearestNeighbors
    from sklearn.utils import check_array

    if isinstance(points, torch.Tensor):
        points = points.numpy(force=True)
    points = check_array(points, accept_sparse="csr", input_name="points")
    num_nodes, k = points.shape[0], check_count("k", k)
    if k >= num_nodes:
        raise ValueError(f"k={k} neighbours need at least {k + 1} points, got {num_nodes}.")
    if approximate:
        distances, neighbors = _approximate_neighbors(points, k, metric, seed)
    else:
        search = NearestNeighbors(n_neighbors=k, metric=metric).fit(points)
        # By default, scikit-learn would fill a gigabyte of fresh memory with cosine distances.
        megabytes = _ROWS_AT_ONCE * num_nodes * 8 / 2**20
        with config_context(working_memory=min(megabytes, get_config()["working_memory"])):
            distances, neighbors = search.kneighbors()
    found = neighbors >= 0  # An approximate search can come up short.
    sigma = distances[:, -1][found[:, -1]].mean() or 1.0  # It is 0 if the points coincide.
    weight = torch.from_numpy(np.exp(-((distances[found] / sigma) ** 2)))
    edge_index = torch.from_numpy(np.stack([found.nonzero()[0], neighbors[found]]))
    edge_index, weight = to_undirected(
        edge_index, weight.to(torch.get_default_dtype()), num_nodes, reduce="max"
    )
    return Data(edge_index=edge_index, edge_weight=weight, num_nodes=num_nodes)
