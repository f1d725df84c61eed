"""Derives the coarse levels of a graph in tree order."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import is_sparse, scatter

from ..checks import check_count
from ..kernels.portable import window_sum
from ..kernels.sparse import finished
from ..kernels.transformed import is_transformed
from .adjacency import Adjacency, check_node_ids, length_of, sort_edges, to_adj_t
from .memo import Memo, fingerprints
from .tree_order import IGNORED_LABEL, real_mask

_NODE_INPUTS = ("real_mask", "cluster_size", "pos", "batch", "ptr", "num_levels")
_FINE_ONLY = {*_NODE_INPUTS, "x", "perm", "face", "num_nodes", "lambda_max", "weight_key"}


def check_depth(graph: Data, level: int) -> None:
    num_nodes = len(real_mask(graph))
    available = int(graph.num_levels.min())
    if level > available:
        raise ValueError(
            f"Pooling by {2**level} takes {level} level(s), but the graph has {available} left. "
            "Pool by less, or give GraclusCoarsen more levels."
        )
    if num_nodes % (1 << level):
        raise ValueError(
            f"The graph's {num_nodes} nodes no longer form whole trees. Apply GraclusCoarsen "
            "after any step that adds or drops nodes."
        )


def cluster_sizes(graph: Data) -> Tensor:
    """How many original nodes each node stands for."""
    return graph.cluster_size if "cluster_size" in graph else graph.real_mask.long()


def mean_shares(x: Tensor, sizes: Tensor, window: int) -> Tensor:
    """The weights for the mean of ``x`` over windows of nodes that count ``sizes`` times."""
    sizes = sizes.view(len(sizes) // window, window)
    dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
    exact = torch.promote_types(dtype, torch.float32)
    return (sizes.to(exact) / sizes.sum(dim=1, keepdim=True).clamp(min=1)).to(dtype)


def _recorded(graph: Data, key: str, default: str) -> str:
    """A setting that the transform left on the graph. Batching makes a list of it."""
    value = getattr(graph, key, default)
    return value if isinstance(value, str) else value[0]


def _weight_key(graph: Data) -> str:
    return _recorded(graph, "weight_key", "edge_weight")


def _coarse_edges(graph: Data, adjacency: Adjacency, level: int) -> dict[str, Tensor]:
    edge_index = adjacency.edge_index(graph.num_nodes).to(graph.real_mask.device)
    check_node_ids("edge_index", edge_index, graph.num_nodes)
    source, target = edge_index >> level
    kept = (source != target).nonzero().view(-1)
    pair = source.index_select(0, kept), target.index_select(0, kept)
    kept = kept.index_select(0, sort_edges(*pair, graph.num_nodes >> level))
    source, target = source.index_select(0, kept), target.index_select(0, kept)
    is_first = torch.ones_like(kept, dtype=torch.bool)
    is_first[1:] = (source[1:] != source[:-1]) | (target[1:] != target[:-1])
    firsts, merged = is_first.nonzero().view(-1), is_first.cumsum(0) - 1

    def reduce(values: Tensor, how: str) -> Tensor:
        return scatter(values.index_select(0, kept), merged, 0, len(firsts), how)

    weight = adjacency.weight
    if weight is None:
        weight = torch.ones(adjacency.num_edges, device=kept.device)
    elif not weight.is_floating_point():
        weight = weight.to(torch.get_default_dtype())
    edges = {
        "edge_index": torch.stack([source.index_select(0, firsts), target.index_select(0, firsts)]),
        "edge_weight": reduce(weight, "sum"),
    }
    if graph.edge_attr is not None and graph.edge_attr.is_floating_point():
        if len(graph.edge_attr) != adjacency.num_edges:
            raise ValueError(
                f"'edge_attr' has {len(graph.edge_attr)} rows for {adjacency.num_edges} edges."
            )
        edges["edge_attr"] = reduce(graph.edge_attr, "mean")
    return edges


def _coarse_nodes(graph: Data, level: int) -> dict[str, Tensor]:
    window, sizes = 1 << level, cluster_sizes(graph)
    coarse_sizes = sizes.view(-1, window).sum(dim=1)
    nodes = {
        "real_mask": coarse_sizes > 0,
        "cluster_size": coarse_sizes,
        "num_levels": graph.num_levels - level,
    }
    if "pos" in graph:
        pos = graph.pos.reshape(len(sizes), graph.pos.shape[1:].numel())
        means = window_sum(pos, mean_shares(pos, sizes, window))
        nodes["pos"] = means.view(len(coarse_sizes), *graph.pos.shape[1:])
    if "batch" in graph:
        nodes["batch"] = graph.batch[::window].clone()
    if "ptr" in graph:
        nodes["ptr"] = graph.ptr >> level
    return nodes


def _is_graph_level(graph: Data, key: str, num_edges: int) -> bool:
    value = graph[key]
    if key == "graph_keys" or (
        key != "lambda_max" and key in _recorded(graph, "graph_keys", "").split(",")
    ):
        return True
    if key in _FINE_ONLY or key == _weight_key(graph) or is_sparse(value):
        return False
    if key.startswith("edge_") or "index" in key:
        return False
    if "perm" not in graph:  # A coarse graph holds nothing else, whatever the lengths.
        return True
    if length_of(value) in (None, graph.num_graphs if isinstance(graph, Batch) else 1):
        return True
    if key == "y":  # The targets of a batch of signals, [B, N, F], may be as many as the nodes.
        x = graph.x
        is_signal_batch = x is not None and x.dim() == 3 and x.size(1) == graph.num_nodes
        if is_signal_batch or len(value) != graph.num_nodes:
            return True
        if not isinstance(value, Tensor):
            return False
        at_fakes = value[~graph.real_mask]  # Per-node targets have padding there.
        return bool((at_fakes != 0).any() and (at_fakes != IGNORED_LABEL).any())
    return len(value) not in (graph.num_nodes, num_edges)


def derive_level(graph: Data, level: int, memo: Memo | None) -> Data:
    """:func:`coarse_graph`, taken from ``memo`` if the graph is the same as last time."""
    check_depth(graph, level)
    if level == 0:
        return graph
    adjacency = Adjacency.of(graph, _weight_key(graph))
    inputs = [*adjacency.indices, adjacency.weight, graph.edge_attr]
    inputs += [getattr(graph, key, None) for key in _NODE_INPUTS]

    def derive() -> dict[str, Any]:
        return _coarse_edges(graph, adjacency, level) | _coarse_nodes(graph, level)

    def derive_to_keep() -> dict[str, Any]:
        fields = derive()
        finished([*fields.values()])
        return fields

    is_learned = any(tensor is not None and tensor.requires_grad for tensor in inputs)
    if memo is None or is_learned or is_transformed():
        fields = derive()
    else:
        key = ("coarse", level, adjacency.size, fingerprints(inputs))
        fields = memo.get(key, derive_to_keep, exposed=dict.values)

    coarse = Batch() if isinstance(graph, Batch) else Data()
    coarse.update(fields)
    coarse.num_nodes = graph.num_nodes >> level
    for name in graph.keys():  # noqa: SIM118 (iterating a Data gives pairs)
        if _is_graph_level(graph, name, adjacency.num_edges):
            coarse[name] = graph[name]
    for name in ("adj_t", "edge_index"):
        if is_sparse(getattr(graph, name, None)):
            edges = fields["edge_index"], fields["edge_weight"]
            coarse[name] = to_adj_t(graph[name], *edges, coarse.num_nodes)
    if adjacency.is_sparse:  # Its values are the weights, and its order is by target.
        del coarse.edge_weight
        if "edge_index" not in graph:
            del coarse.edge_index
        if "edge_attr" in coarse:
            source, target = fields["edge_index"]
            coarse.edge_attr = coarse.edge_attr[sort_edges(target, source, coarse.num_nodes)]
    return coarse


def coarse_graph(data: Data, level: int) -> Data:
    """The ``Data`` or ``Batch`` that is ``level`` steps coarser than ``data``.

    Node ``i`` goes to cluster ``i >> level``. Edges inside a cluster are dropped, and parallel
    ones merged: ``edge_weight`` holds their sum (their count, if unweighted), and a floating
    ``edge_attr`` their mean. The result also has ``real_mask``, ``cluster_size``, the mean ``pos``
    of real nodes, the remaining ``num_levels``, ``batch``, ``ptr`` and graph-level attributes.
    ``lambda_max`` is dropped, because the fine graph's can be too small here.

    Args:
        data: A graph from :class:`GraclusCoarsen`, a batch of them, or a coarse graph.
        level: The number of halvings. Level 0 is ``data`` itself.
    """
    return derive_level(data, check_count("level", level, least=0), None)
