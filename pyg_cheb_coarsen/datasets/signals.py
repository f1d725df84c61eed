"""Many signals and their targets on one graph, and how transforms act on them."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import Compose
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_sparse
from tqdm import tqdm

from ..graph.adjacency import count_nodes
from ..graph.tree_order import take_nodes, take_targets
from ..transforms import GraclusCoarsen

Transform = Callable[[Data], Data]


def steps_of(transform: Transform | None) -> list[Transform]:
    if type(transform) is Compose:
        return [step for part in transform.transforms for step in steps_of(part)]  # type: ignore
    return [] if transform is None else [transform]


def only_coarsens(transform: Transform | None) -> bool:
    return all(type(step) is GraclusCoarsen for step in steps_of(transform))


def _is_per_node(y: Tensor | None, num_nodes: int) -> bool:
    return y is not None and y.shape[1:2] == (num_nodes,) and num_nodes > 1


def _as_tensor(name: str, values: Any) -> Tensor:
    """Tensors keep their dtype. Other floats take torch's default, which layers are built in."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"'{name}' must hold numbers, got {array.dtype}. Encode labels as 0, 1, ..."
        )
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor


def _bare_graph(data: Data, num_nodes: int) -> Data:
    graph = copy.copy(data)
    graph.x = graph.y = None
    graph.num_nodes = num_nodes
    return graph


def _equal(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, SparseTensor):
        return all(map(_equal, first.coo(), second.coo()))
    if is_sparse(first):
        first, second = first.to_sparse_coo().coalesce(), second.to_sparse_coo().coalesce()
        return _equal(first.indices(), second.indices()) and _equal(first.values(), second.values())
    if isinstance(first, Tensor):
        return first.shape == second.shape and (
            torch.equal(first, second) or torch.allclose(first, second, 0, 0, equal_nan=True)
        )
    return np.array_equal(first, second)


def _nearly_equal(first: Any, second: Any) -> bool:
    return torch.allclose(torch.as_tensor(first), torch.as_tensor(second), rtol=1e-3)


@dataclass(frozen=True)
class Signals:
    graph: Data  # Without x and y.
    x: Any  # A tensor [S, N, F], or a SciPy CSR array [S, N * F].
    y: Tensor | None
    per_node_y: bool

    @classmethod
    def of(cls, graph: Data, x: Any, y: Any) -> "Signals":
        """Check and convert a user's arrays."""
        num_nodes = count_nodes(graph)
        if scipy.sparse.issparse(x):
            x = scipy.sparse.csr_array(x, dtype=torch.empty(0).numpy().dtype)
            values = torch.from_numpy(x.data)
        else:
            x = _as_tensor("x", x).to_dense()
            x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
            values = x = x.unsqueeze(2) if x.dim() == 2 else x
        if x.ndim not in (2, 3) or x.shape[1] != num_nodes:
            found = f"{x.shape[1]} values a signal" if x.ndim in (2, 3) else f"{x.ndim} axes"
            raise ValueError(
                f"'x' has {found}, but must be [signals, {num_nodes}] or [signals, {num_nodes}, "
                f"channels] for the graph's {num_nodes} nodes. Give the graph uncoarsened and with "
                "'num_nodes' set; pre_transform=GraclusCoarsen(...) then reorders both."
            )
        if values.numel() and not all(bound.isfinite() for bound in torch.aminmax(values)):
            raise ValueError("'x' holds NaN or infinity, which filters spread. Fill them in first.")
        if y is not None:
            y = _as_tensor("y", y)
            y = y if y.is_floating_point() or y.dtype == torch.bool else y.long()
            if y.dim() == 0 or len(y) != x.shape[0]:
                raise ValueError(f"'y' has shape {list(y.shape)} for {x.shape[0]} signals.")
        graph = _bare_graph(graph, num_nodes)
        if graph.edge_weight is not None:  # ChebConv needs it in the dtype of x.
            graph.edge_weight = torch.as_tensor(graph.edge_weight, dtype=values.dtype)
        return cls(graph, x, y, _is_per_node(y, num_nodes))

    @classmethod
    def gather(cls, items: Iterable[Data], remedy: str, sparse: bool = False) -> "Signals":
        """Join items that must differ in ``x`` and ``y`` alone."""
        graph, rows, targets = None, [], []
        for item in items:
            own = _bare_graph(item, count_nodes(item))
            graph = own if graph is None else graph
            for key in {*graph.keys(), *own.keys()}:
                # LaplacianLambdaMax iterates from a random start, so its last digits vary.
                same = _nearly_equal if key == "lambda_max" else _equal
                if not (key in graph and key in own and same(graph[key], own[key])):
                    raise ValueError(f"The items do not share one graph: '{key}' differs. {remedy}")
            x = item.x.reshape(1, own.num_nodes, -1)
            rows.append(scipy.sparse.csr_array(x.flatten(1).numpy()) if sparse else x)
            targets.append(item.y)
        assert graph is not None
        x = scipy.sparse.vstack(rows, format="csr") if sparse else torch.cat(rows)
        if targets[0] is None:
            return cls(graph, x, None, False)
        y = torch.stack([torch.as_tensor(target) for target in targets])
        per_node_y = _is_per_node(y, graph.num_nodes)
        return cls(graph, x, y.squeeze(1) if y.shape[1:2] == (1,) else y, per_node_y)

    def __len__(self) -> int:
        return self.x.shape[0]

    def __iter__(self) -> Iterator[Data]:
        return map(self.item, range(len(self)))

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.x, Tensor)

    def select(self, indices: Sequence[int]) -> "Signals":
        rows = torch.as_tensor(indices, dtype=torch.long)
        x = self.x[rows.numpy()] if self.is_sparse else self.x[rows]
        return replace(self, x=x, y=None if self.y is None else self.y[rows])

    def as_batch(self) -> Data:
        data = copy.copy(self.graph)
        data.x, data.y = self.x, self.y
        if self.is_sparse:
            data.x = torch.from_numpy(self.x.toarray()).unflatten(1, (data.num_nodes, -1))
        return data

    def item(self, index: int) -> Data:
        data = self.select([index]).as_batch()
        data.x = data.x[0]
        if self.per_node_y:
            data.y = data.y[0]
        return data

    def transformed(self, transform: Transform | None, remedy: str) -> "Signals":
        """The signals whose item ``i`` is ``transform`` of item ``i``."""
        signals = self
        for step in steps_of(transform):
            if type(step) is GraclusCoarsen:
                signals = signals._coarsened(step)
            else:
                signals = signals._transformed_one_by_one(step, remedy)
        return signals

    def blank(self) -> "Signals":
        """One signal of zeros, for finding out what a transform does to the graph."""
        shape = (1, *self.x.shape[1:])
        x = type(self.x)(shape, dtype=self.x.dtype) if self.is_sparse else self.x.new_zeros(shape)
        y = None if self.y is None else self.y.new_zeros(1, *self.y.shape[1:])
        return replace(self, x=x, y=y)

    def _transformed_one_by_one(self, step: Transform, remedy: str) -> "Signals":
        source = replace(self if len(self) else self.blank(), graph=self.graph.clone())
        items = tqdm(source, "Transforming", delay=2, leave=False, disable=None)
        result = Signals.gather(map(step, items), remedy, self.is_sparse)
        for key, value in self.graph.items():
            if isinstance(value, Tensor) and not _equal(value, source.graph[key]):
                raise ValueError(
                    f"{step} edits '{key}' in place, but all items share that tensor. Have it "
                    "assign a new one."
                )
        return result if len(self) else result.select([])

    def _coarsened(self, coarsen: GraclusCoarsen) -> "Signals":
        """One permutation serves every item, so none is built."""
        if {"x", "y"} & {*(coarsen.node_attrs or ())}:  # The bare graph has neither.
            others = [name for name in coarsen.node_attrs or () if name not in ("x", "y")]
            coarsen = GraclusCoarsen(**{**coarsen.settings, "node_attrs": others})
        graph, rows = coarsen.reorder(self.graph)
        if self.is_sparse:
            channels = self.x.shape[1] // self.graph.num_nodes
            places = (rows >= 0).nonzero().view(-1)
            entries = np.ones(len(places), self.x.dtype), (rows[places].numpy(), places.numpy())
            move = scipy.sparse.csr_array(entries, (self.graph.num_nodes, len(rows)))
            if channels > 1:
                move = scipy.sparse.kron(move, np.eye(channels, dtype=self.x.dtype), format="csr")
            x = self.x @ move
        else:
            x = take_nodes(self.x, rows, 1)
        if self.y is None or not self.per_node_y or "y" in coarsen.graph_attrs:
            return replace(self, graph=graph, x=x)
        return replace(self, graph=graph, x=x, y=take_targets(self.y, rows, 1))

    def to_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads under ``weights_only=True``."""
        x = self.x
        if self.is_sparse:
            parts = x.data, x.indices, x.indptr
            x = {"csr": [torch.from_numpy(part) for part in parts], "shape": [*map(int, x.shape)]}
        return {"graph": self.graph.to_dict(), "x": x, "y": self.y, "per_node_y": self.per_node_y}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Signals":
        x = content["x"]
        if isinstance(x, dict):
            x = scipy.sparse.csr_array(tuple(part.numpy() for part in x["csr"]), x["shape"])
        return cls(Data(**content["graph"]), x, content["y"], content["per_node_y"])
