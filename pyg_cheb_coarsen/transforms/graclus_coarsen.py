"""The transform that puts a graph in tree order."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import is_sparse

from ..checks import check_count
from ..graph.adjacency import (
    Adjacency,
    check_node_ids,
    check_weights,
    count_nodes,
    length_of,
    sort_edges,
)
from ..graph.hierarchy import MAX_LEVELS, tree_positions
from ..graph.memo import Memo, fingerprints
from ..graph.tree_order import real_mask
from .attributes import Classifier, Reordering, stock_arrays_as_tensors

_ADDED = ("perm", "real_mask", "num_levels", "num_nodes", "weight_key", "graph_keys")


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class GraclusCoarsen(BaseTransform):
    r"""Reorders and pads a graph so that pooling it is a 1-D pool over adjacent nodes.

    Each level visits the nodes by ascending weighted degree and matches an unmarked node :math:`i`
    with the unmarked neighbour :math:`j` that maximises :math:`W_{ij} (1/d_i + 1/d_j)`. The nodes
    become the leaves of binary trees, with disconnected fake nodes in the gaps, so that node ``i``
    is in cluster ``i >> l`` at level ``l``. A directed graph is matched on :math:`W + W^\top`.

    It adds ``perm`` (each node's original id, -1 if fake), ``real_mask``, ``num_levels`` and
    ``num_nodes``. Node attributes are permuted and padded with zeros, integer labels ``y`` with
    -100. Node ids are relabelled. Apply it after any transform that adds, drops or averages nodes.

    Args:
        levels: The number of halvings, at most 24.
        seed: Visit the first level in a random order, as the authors' code does.
        compact: Also pair the nodes left single, so that fewer than ``2**levels`` are fake.
        weight: The edge attribute to match on, and to sum into coarse graphs' ``edge_weight``.
        node_attrs: Attributes that are per node. Needed only where a length fits the edges or the
            graph too; attributes of such a length that are not named here are then left alone.
        graph_attrs: Attributes to leave alone, whatever their name and length.
    """

    def __init__(
        self,
        levels: int,
        seed: int | None = None,
        compact: bool = False,
        weight: str = "edge_weight",
        node_attrs: Sequence[str] | None = None,
        graph_attrs: Sequence[str] = (),
    ) -> None:
        self.levels = check_count("levels", levels, least=0)
        if self.levels > MAX_LEVELS:
            raise ValueError(
                f"'levels' is limited to {MAX_LEVELS}, got {levels}. It counts halvings: pooling "
                "by 4 twice takes 4 levels."
            )
        self.seed = None if seed is None else check_count("seed", seed, least=0)
        self.compact = bool(compact)
        self.weight = weight
        self.node_attrs = None if node_attrs is None else _names(node_attrs)
        self.graph_attrs = _names(graph_attrs)
        self._memo = Memo()

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make an equal transform."""
        names = ("levels", "seed", "compact", "weight", "node_attrs", "graph_attrs")
        return {name: getattr(self, name) for name in names}

    def forward(self, data: Data) -> Data:
        return self.reorder(data)[0]

    def reorder(self, data: Data) -> tuple[Data, Tensor]:
        """The transformed graph, and which row of ``data`` each of its nodes is (-1 if fake)."""
        num_nodes = count_nodes(data)
        data = copy.copy(data)
        data.num_nodes = num_nodes
        data.update(stock_arrays_as_tensors(data))
        adjacency = Adjacency.of(data, self.weight)
        classifier = Classifier(data, num_nodes, adjacency.num_edges, self.weight, self.node_attrs)
        real_rows = _real_rows(data)
        inputs = fingerprints((*adjacency.indices, adjacency.weight, real_rows))
        order, edge_index = self._memo.get(
            ("tree", self.levels, self.seed, self.compact, num_nodes, adjacency.size, inputs),
            lambda: self._match(adjacency, num_nodes, real_rows),
            exposed=lambda result: result[1:],
        )

        out = copy.copy(data)
        sparse_order = None
        if adjacency.is_sparse:  # Edge attributes follow the matrix, which is sorted anew.
            sparse_order = sort_edges(edge_index[1], edge_index[0], len(order.rows))
        for key, value in data.items():
            if key in _ADDED or key in self.graph_attrs:
                continue
            if is_sparse(value) and (key.startswith("adj") or key == "edge_index"):
                out[key] = order.relabel_sparse(key, value)
            elif key.startswith("adj") and getattr(value, "shape", ()) == (num_nodes, num_nodes):
                out[key] = order.permute(key, order.permute(key, value, 0), 1)
            elif key == "edge_index" and type(value) is Tensor and value.dtype == torch.long:
                out[key] = edge_index
            else:
                if classifier.holds_ids(key, value):
                    out[key] = order.relabel(key, value)
                if (axis := classifier.node_axis(key, value)) is not None:
                    out[key] = order.permute(key, out[key], axis)
                elif sparse_order is not None and _is_per_edge(key, value, len(sparse_order)):
                    out[key] = value[sparse_order]

        ids = order.rows if real_rows is None else _original_ids(order, real_rows)
        out.perm = ids.to(edge_index.device, copy=True)
        out.real_mask = out.perm >= 0
        out.num_levels = torch.tensor([self.levels], device=edge_index.device)
        out.num_nodes = len(ids)
        out.weight_key = None if self.weight == "edge_weight" else self.weight
        out.graph_keys = ",".join(self.graph_attrs) or None
        return out, order.rows

    def _match(
        self, adjacency: Adjacency, num_nodes: int, real_rows: Tensor | None
    ) -> tuple[Reordering, Tensor]:
        edge_index = adjacency.edge_index(num_nodes)
        check_node_ids("edge_index", edge_index, num_nodes)
        check_weights(edge_index, adjacency.weight, self.weight)
        edges = edge_index.numpy(force=True)
        weight = np.ones(adjacency.num_edges)
        if adjacency.weight is not None:
            weight[:] = adjacency.weight.cpu().double().numpy(force=True)

        kept = np.arange(num_nodes) if real_rows is None else real_rows.numpy()
        places = np.full(num_nodes, -1)
        if real_rows is not None:
            places[kept] = np.arange(len(kept))
            edges = places[edges]
            if (edges < 0).any():
                raise ValueError(
                    "An edge touches a fake node, so the fake nodes cannot be dropped. Add edges "
                    "and loops before the first GraclusCoarsen."
                )
        positions, size = tree_positions(
            edges, weight, len(kept), self.levels, self.seed, self.compact
        )
        rows = np.full(size, -1)
        rows[positions], places[kept] = kept, positions
        relabelled = torch.from_numpy(positions.take(edges)).to(edge_index.device)
        return Reordering(torch.from_numpy(rows), torch.from_numpy(places)), relabelled

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}"
            for name, value in self.settings.items()
            if value != GraclusCoarsen(self.levels).settings[name] or name == "levels"
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _real_rows(data: Data) -> Tensor | None:
    """The rows of a coarsened graph's real nodes, in their original order."""
    if "real_mask" not in data or "num_levels" not in data:
        for key in ("perm", "real_mask", "num_levels"):
            if key in data:
                raise ValueError(f"GraclusCoarsen would overwrite '{key}'. Rename it first.")
        return None
    rows = real_mask(data).nonzero().view(-1)
    return (rows[data.perm[rows].argsort()] if "perm" in data else rows).cpu()


def _original_ids(order: Reordering, real_rows: Tensor) -> Tensor:
    ids = torch.full_like(order.rows, -1)
    ids[order.places[real_rows]] = torch.arange(len(real_rows))
    return ids


def _is_per_edge(key: str, value: Any, num_edges: int) -> bool:
    is_label = key == "y" or key.startswith("edge_label") or "index" in key or key == "face"
    return isinstance(value, Tensor) and length_of(value) == num_edges and not is_label
