"""Tells what each attribute of a graph is indexed by, and carries it into a new node order."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data
from torch_geometric.utils import is_sparse

from ..graph.adjacency import Adjacency, check_node_ids, length_of, to_adj_t
from ..graph.tree_order import take_nodes, take_targets

_NODE_NAMES = {"x", "y", "z", "feat", "pos", "normal", "batch", "n_id", "tf", "cluster_size"}
_NODE_NAMES |= {"train_mask", "val_mask", "test_mask"}


def stock_arrays_as_tensors(data: Data) -> dict[str, Tensor]:
    """The NumPy arrays among the attributes that PyG and the pools read, converted."""
    return {
        key: torch.tensor(np.ascontiguousarray(value))
        for key, value in data.items()
        if isinstance(value, np.ndarray)
        and value.dtype.kind in "biuf"
        and (key in ("y", "pos", "face", "edge_weight", "edge_attr") or "index" in key)
    }


@dataclass
class Classifier:
    """Decides which attributes are per node, and which hold node ids."""

    data: Data
    num_nodes: int
    num_edges: int
    weight: str
    node_attrs: Collection[str] | None

    def __post_init__(self) -> None:
        x, nodes = self.data.x, self.num_nodes
        self.is_signal_batch = getattr(x, "ndim", 0) == 3 and x.shape[0] != nodes == x.shape[1]
        is_cube = getattr(x, "ndim", 0) == 3 and x.shape[0] == x.shape[1] == nodes > 1
        if is_cube and "x" not in (self.node_attrs or ()):
            raise ValueError(
                f"x has shape {list(x.shape)}, so its nodes could be on axis 0 or 1. For axis 0 "
                "pass node_attrs=['x']; for axis 1 transform the graph alone and use to_tree_order."
            )
        if x is not None and not self.is_signal_batch and length_of(x) != nodes:
            raise ValueError(
                f"x has {length_of(x)} rows, but the graph has {nodes} nodes. Give x as [N, F] "
                "or [B, N, F], and check 'num_nodes'."
            )
        for key in self.node_attrs or ():
            if key not in self.data:
                raise ValueError(f"'node_attrs' names '{key}', which the graph does not have.")

    def holds_ids(self, key: str, value: Any) -> bool:
        """Whether batching would offset it by the number of nodes."""
        if isinstance(value, list | tuple):
            return bool(value) and all(self.holds_ids(key, part) for part in value)
        if not isinstance(value, Tensor | int) or "batch" in key:
            return False
        if isinstance(value, Tensor) and (value.is_floating_point() or value.dtype == torch.bool):
            return False
        offset = self.data.__inc__(key, value)
        return isinstance(offset, int) and offset == self.num_nodes > 0

    def node_axis(self, key: str, value: Any) -> int | None:
        """The axis that runs over the nodes, if there is one."""
        if self.is_signal_batch and key in ("x", "y"):
            return 1 if getattr(value, "shape", ())[1:2] == (self.num_nodes,) else None
        length = length_of(value)
        if key in (self.node_attrs or ()):
            if length != self.num_nodes:
                raise ValueError(
                    f"'node_attrs' names '{key}', which has length {length} on a graph of "
                    f"{self.num_nodes} nodes."
                )
            return 0
        if length != self.num_nodes or key == self.weight or f"{key}_index" in self.data:
            return None
        if self.holds_ids(key, value) or self.data.__cat_dim__(key, value) is None:
            return None
        if length not in (1, self.num_edges):
            return 0
        if "edge" in key or (key in ("y", "lambda_max") and length == 1):
            return None
        if key in _NODE_NAMES or "node" in key:
            return 0
        if self.node_attrs is not None:
            return None
        other = "edge" if length == self.num_edges else "graph"
        raise ValueError(
            f"'{key}' has length {length}, so it could be a node or {other} attribute. If it is "
            f"per node, pass node_attrs=['{key}']; if not, pass a node_attrs without it."
        )


@dataclass
class Reordering:
    """A new node order."""

    rows: Tensor  # The old node at each new place, or -1.
    places: Tensor  # The new place of each old node, or -1 if it is dropped.

    def relabel(self, key: str, ids: Any) -> Any:
        if isinstance(ids, list | tuple):
            return type(ids)(self.relabel(key, part) for part in ids)
        if isinstance(ids, int):
            return int(self.relabel(key, torch.tensor(ids)))
        plain = ids.as_tensor() if isinstance(ids, EdgeIndex | Index) else ids
        remedy = f"If '{key}' does not hold node ids, pass graph_attrs=['{key}']."
        check_node_ids(key, plain, len(self.places), remedy)
        places = self.places.to(plain.device)
        relabelled = places.index_select(0, plain.reshape(-1).long()).view(plain.shape)
        if relabelled.numel() and relabelled.min() < 0:
            raise ValueError(f"'{key}' refers to a fake node, so they cannot be dropped.")
        relabelled = relabelled.int() if plain.dtype == torch.int32 else relabelled
        if isinstance(ids, EdgeIndex):
            size = (len(self.rows), len(self.rows))
            return EdgeIndex(relabelled, sparse_size=size, is_undirected=ids.is_undirected)
        return relabelled

    def relabel_sparse(self, key: str, matrix: Any) -> Any:
        adjacency = Adjacency(matrix, name=key)
        edge_index = self.relabel(key, adjacency.edge_index(len(self.places)))
        return to_adj_t(matrix, edge_index, adjacency.weight, len(self.rows))

    def permute(self, key: str, value: Any, axis: int) -> Any:
        if isinstance(value, list | tuple):
            return [value[row] if row >= 0 else None for row in self.rows.tolist()]
        if isinstance(value, np.ndarray):
            padding = np.zeros_like(value, shape=(*value.shape[:axis], 1, *value.shape[axis + 1 :]))
            return np.concatenate([value, padding], axis).take(self.rows.numpy(), axis)
        if isinstance(value, Tensor) and is_sparse(value):
            coo = value.to_sparse_coo()
            padded = torch.cat([coo, torch.zeros(1, *coo.shape[1:]).to(coo).to_sparse()])
            taken = padded.index_select(0, (self.rows % len(padded)).to(value.device))
            return taken.coalesce().to_sparse(layout=value.layout)
        if not isinstance(value, Tensor):
            raise TypeError(
                f"The node attribute '{key}' is a {type(value).__name__}, which cannot be "
                "permuted. Convert it to a tensor."
            )
        return (take_targets if key == "y" else take_nodes)(value, self.rows, axis)
