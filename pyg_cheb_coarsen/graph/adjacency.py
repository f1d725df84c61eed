"""Reads and writes PyG's forms of an adjacency: ``edge_index``, ``EdgeIndex`` and ``adj_t``."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_sparse

from ..kernels.sparse import sort_by_node


class Adjacency:
    """An adjacency and its weights. A sparse one is transposed, as in PyG's layers."""

    def __init__(self, edges: Any, weight: Tensor | None = None, name: str = "edge_weight") -> None:
        self.is_sparse, self.is_compressed, values = is_sparse(edges), False, None
        self.indices: tuple[Tensor, ...]
        if isinstance(edges, SparseTensor):
            target, source, values = edges.coo()
            self.indices = (source, target)
        elif self.is_sparse and edges.layout == torch.sparse_csr:
            self.indices, values = (edges.col_indices(), edges.crow_indices()), edges.values()
            self.is_compressed = True
        elif self.is_sparse:
            edges = edges.to_sparse_coo().coalesce()
            self.indices, values = (edges.indices()[1], edges.indices()[0]), edges.values()
        else:
            self.indices = (_plain_edge_index(edges),)
        self.size = (edges.size(0), edges.size(1)) if self.is_sparse else None
        self.num_edges = self.indices[0].size(-1)
        self.weight = values if weight is None else weight
        if self.weight is None:
            return
        shape = tuple(self.weight.shape)
        # torch 2.7's compiler misjudges `shape in (...)` when only one of two sizes is dynamic.
        fits = shape[1:] in ((), (1,)) and len(shape) > 0 and shape[0] == self.num_edges
        if not isinstance(self.weight, Tensor) or not fits:
            raise ValueError(
                f"'{name}' must be a tensor with one value for each of the {self.num_edges} "
                f"edges, got a {type(self.weight).__name__} of shape {list(shape)}."
            )
        if len(shape) > 1:
            self.weight = self.weight.view(-1)

    @classmethod
    def of(cls, data: Data, weight: str = "edge_weight") -> "Adjacency":
        if weight != "edge_weight" and weight not in data:
            raise ValueError(
                f"The graph has no edge attribute '{weight}' to use as weights. It has "
                f"{sorted(data.keys())}."
            )
        for key in ("edge_index", "adj_t"):
            if key in data:
                return cls(data[key], getattr(data, weight, None), weight)
        if "face" in data:
            raise ValueError(
                "The mesh has faces but no edges. Apply "
                "torch_geometric.transforms.FaceToEdge(remove_faces=False) first."
            )
        if "adj" in data:
            raise ValueError("The graph has 'adj'. Give its edges as 'edge_index' or 'adj_t'.")
        return cls(torch.empty(2, 0, dtype=torch.long), getattr(data, weight, None), weight)

    def edge_index(self, num_nodes: int) -> Tensor:
        """The edges as a plain ``[2, E]`` tensor. Their ids are not yet checked."""
        if self.size is None:
            return self.indices[0].long()
        if self.size != (num_nodes, num_nodes):
            raise ValueError(
                f"The sparse adjacency has size {list(self.size)}, but there are {num_nodes} nodes."
            )
        source, target = self.indices
        if self.is_compressed:
            target = torch.repeat_interleave(target.diff(), output_size=len(source))
        return torch.stack([source, target]).long()


def _plain_edge_index(edges: Any) -> Tensor:
    edges = edges.as_tensor() if isinstance(edges, EdgeIndex) else edges
    if not isinstance(edges, Tensor):
        raise TypeError(f"'edge_index' must be a tensor, got a {type(edges).__name__}.")
    if edges.dim() != 2 or edges.size(0) != 2 or edges.dtype not in (torch.int64, torch.int32):
        raise ValueError(
            f"'edge_index' must be an integer tensor of shape [2, num_edges], got {edges.dtype} "
            f"of shape {list(edges.shape)}."
        )
    return edges


def check_node_ids(name: str, ids: Tensor, num_nodes: int, remedy: str = "") -> None:
    if ids.numel() == 0:
        return
    lowest, highest = map(int, torch.aminmax(ids))
    if lowest < 0 or highest >= num_nodes:
        raise ValueError(
            f"'{name}' holds the node id {lowest if lowest < 0 else highest}, but there are "
            f"{num_nodes} nodes, so ids must lie in 0..{num_nodes - 1}. "
            + (remedy or "Check that x has its nodes on axis -2, and set 'num_nodes' on a Data.")
        )


def check_weights(edge_index: Tensor, weight: Tensor | None, name: str = "edge_weight") -> None:
    if weight is None or weight.numel() == 0:
        return
    weight = weight.detach()
    lowest, highest = torch.aminmax(weight)
    if not (lowest >= 0 and highest < torch.inf):
        edge = int((~((weight >= 0) & weight.isfinite())).nonzero()[0])
        source, target = edge_index[:, edge].tolist()
        raise ValueError(
            f"'{name}' of edge {edge} ({source} -> {target}) is {weight[edge].item():g}. Weights "
            "must be finite and not negative: drop such edges, or use absolute values."
        )


def length_of(value: Any) -> int | None:
    if isinstance(value, SparseTensor):
        return value.size(0)
    if isinstance(value, list | tuple):
        return len(value)
    return value.shape[0] if getattr(value, "ndim", 0) else None


def count_nodes(data: Any) -> int:
    """The size of what must be one homogeneous graph."""
    if isinstance(data, HeteroData):
        raise TypeError("HeteroData is not supported. Convert it with data.to_homogeneous().")
    if isinstance(data, Batch):
        raise TypeError(
            "Expected one graph, got a Batch. Work on each graph before batching: give the "
            "transform to the dataset, or apply it to the items of batch.to_data_list()."
        )
    if not isinstance(data, Data):
        raise TypeError(f"Expected a torch_geometric.data.Data, got a {type(data).__name__}.")
    with warnings.catch_warnings():  # PyG warns when only the edges tell the size.
        warnings.simplefilter("ignore")
        return int(data.num_nodes or 0)


def read_graph(data: Data) -> tuple[Tensor, Tensor | None, int]:
    """The checked ``edge_index``, ``edge_weight`` and number of nodes of one graph."""
    num_nodes, adjacency = count_nodes(data), Adjacency.of(data)
    edge_index = adjacency.edge_index(num_nodes)
    check_node_ids("edge_index", edge_index, num_nodes)
    check_weights(edge_index, adjacency.weight)
    return edge_index, adjacency.weight, num_nodes


def sort_edges(major: Tensor, minor: Tensor, num_nodes: int) -> Tensor:
    """The stable order that sorts edges by ``major``, then ``minor``. The ids must be valid."""
    order = sort_by_node(minor, num_nodes)[1]
    return order.index_select(0, sort_by_node(major.index_select(0, order), num_nodes)[1])


def to_adj_t(like: Any, edge_index: Tensor, values: Tensor | None, num_nodes: int) -> Any:
    """The edges as a transposed sparse adjacency of the same type and layout as ``like``."""
    size = (num_nodes, num_nodes)
    if isinstance(like, SparseTensor):
        return SparseTensor(row=edge_index[1], col=edge_index[0], value=values, sparse_sizes=size)
    assert values is not None
    size += tuple(values.shape[1:])  # type: ignore[assignment]
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), values, size, check_invariants=False)
    return matrix.coalesce().to_sparse(layout=like.layout)
