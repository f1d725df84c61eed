"""The paper's model."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from .. import storage
from ..checks import check_choice, check_count
from ..graph import coarse_graph
from ..graph.adjacency import Adjacency, read_graph
from ..graph.tree_order import check_signal, real_mask, take_nodes
from ..kernels import ops
from ..transforms import GraclusCoarsen
from .by_frequency import filter_by_frequency
from .fourier_conv import FourierConv, SpectralSplineConv
from .polynomial_conv import FastChebConv, PolynomialConv, PolynomialFilter
from .pool import levels_of
from .signals import as_batch, check_input, current_weight

_FILTERS: dict[str, Any] = {
    "chebyshev": lambda sizes, graph, K: FastChebConv(sizes[0], sizes[1], K),
    "polynomial": lambda sizes, graph, K: PolynomialConv(sizes[0], sizes[1], K),
    "fourier": lambda sizes, graph, K: FourierConv(sizes[0], sizes[1], graph),
    "spline": lambda sizes, graph, K: SpectralSplineConv(sizes[0], sizes[1], graph, K),
}


def _counts(name: str, values: Any, repeat: int = 1) -> list[int]:
    values = values if isinstance(values, Iterable) else [values] * repeat
    return [check_count(name, value) for value in values]


def _is_customized(conv: PolynomialFilter) -> bool:
    """Whether its call does more than the filter, so that no shortcut may replace it."""
    has_hooks = conv._forward_pre_hooks or conv._forward_hooks or conv._backward_hooks
    return bool(has_hooks) or type(conv).forward is not PolynomialFilter.forward


class _Level(torch.nn.Module):
    """The graph that one filter works on, as buffers."""

    edge_index: Tensor
    edge_weight: Tensor | None
    real_mask: Tensor

    def __init__(self, graph: Data) -> None:
        super().__init__()
        for name in ("edge_index", "edge_weight", "real_mask"):
            value = getattr(graph, name)
            self.register_buffer(name, None if value is None else value.detach().clone())


def _tree_ordered(graph: Data, levels: int, compact: bool) -> tuple[Data, Tensor | None]:
    """The bare graph with at least ``levels``, and its rows in ``graph`` if it was reordered."""
    edge_index, edge_weight, num_nodes = read_graph(graph)
    bare = Data(edge_index=edge_index, edge_weight=edge_weight, num_nodes=num_nodes)
    if "num_levels" in graph:
        bare.real_mask, bare.num_levels = real_mask(graph), graph.num_levels
        bare.perm = getattr(graph, "perm", None)
        if key := getattr(graph, "weight_key", None):
            bare.weight_key, bare[key] = key, graph[key]
    else:
        bare.real_mask = torch.ones(num_nodes, dtype=torch.bool, device=edge_index.device)
        bare.num_levels = torch.tensor([0])
    if levels <= bare.num_levels:
        return bare, None
    weight = getattr(bare, "weight_key", "edge_weight")
    return GraclusCoarsen(levels, compact=compact, weight=weight).reorder(bare)


class ChebNet(torch.nn.Module):
    """Classifies signals on one graph (Defferrard, Bresson and Vandergheynst, 2016).

    Each entry of ``conv_channels`` is a filter, a bias, a ReLU and a max pool. The result is
    flattened, node by node, and goes through hidden layers with ReLU and dropout to the logits.
    The filters are ``convs`` and the dense layers ``lins``. Steps are fused where that is faster,
    so a forward hook on the first dense layer does not run.

    Args:
        graph: The graph. If it has too few levels for the pools, the model coarsens it.
        in_channels: The size of each node's input.
        out_channels: The number of logits.
        conv_channels: The output size of each filter.
        K: The number of terms or control points, for all filters or for each.
        pool_sizes: The size of the pool after each filter, or ``None`` for no pooling.
        hidden_channels: The size of each hidden dense layer.
        dropout: The probability of dropout after each hidden layer.
        filter: ``"chebyshev"``, ``"polynomial"``, ``"fourier"`` or ``"spline"``.
        compact: As in :class:`GraclusCoarsen`, if the model coarsens the graph.

    Shapes:
        ``model(x)`` takes ``[B, N, in_channels]``, in the node order of ``graph``, to
        ``[B, out_channels]``.
    """

    input_rows: Tensor | None

    def __init__(
        self,
        graph: Data,
        in_channels: int,
        out_channels: int,
        conv_channels: Sequence[int] = (32,),
        K: int | Sequence[int] = 5,
        pool_sizes: Sequence[int] | None = None,
        hidden_channels: Sequence[int] = (),
        dropout: float = 0.0,
        filter: str = "chebyshev",
        compact: bool = False,
    ) -> None:
        super().__init__()
        check_choice("filter", filter, _FILTERS)
        if not 0 <= dropout <= 1:
            raise ValueError(f"'dropout' must lie between 0 and 1, got {dropout}.")
        widths = _counts("conv_channels", conv_channels)
        self.settings: dict[str, Any] = {
            "in_channels": check_count("in_channels", in_channels),
            "out_channels": check_count("out_channels", out_channels),
            "conv_channels": widths,
            "K": _counts("K", K, len(widths)),
            "pool_sizes": None
            if pool_sizes is None
            else _counts("pool_sizes", pool_sizes, len(widths)),
            "hidden_channels": _counts("hidden_channels", hidden_channels),
            "dropout": float(dropout),
            "filter": filter,
        }
        for name in ("K", "pool_sizes"):
            if self.settings[name] is not None and len(self.settings[name]) != len(widths):
                raise ValueError(
                    f"'{name}' needs one entry for each of the {len(widths)} 'conv_channels', got "
                    f"{self.settings[name]}."
                )
        depths = [levels_of(size) for size in self.settings["pool_sizes"] or [1] * len(widths)]
        num_nodes = read_graph(graph)[2]
        graph, rows = _tree_ordered(graph, sum(depths), compact)
        graphs = [graph]
        for depth in depths[:-1]:
            graphs.append(coarse_graph(graphs[-1], depth))
        self._build(num_nodes, rows, graphs)

    def _build(self, num_nodes: int, input_rows: Tensor | None, graphs: list[Data]) -> None:
        settings = self.settings
        self.num_nodes, self.dropout = num_nodes, settings["dropout"]
        self.register_buffer("input_rows", None if input_rows is None else input_rows.clone())
        self.levels: Any = torch.nn.ModuleList(map(_Level, graphs))
        widths = [settings["in_channels"], *settings["conv_channels"]]
        self.convs: Any = torch.nn.ModuleList(
            map(_FILTERS[settings["filter"]], pairwise(widths), graphs, settings["K"])
        )
        self.pool_sizes = settings["pool_sizes"] or [None] * len(self.convs)
        last_pool = (settings["pool_sizes"] or [1])[-1]
        sizes = [graphs[-1].num_nodes // last_pool * widths[-1], *settings["hidden_channels"]]
        self.lins: Any = torch.nn.ModuleList(
            torch.nn.Linear(*pair) for pair in pairwise([*sizes, settings["out_channels"]])
        )

    def reset_parameters(self) -> None:
        for layer in (*self.convs, *self.lins):
            layer.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.lins
        x = check_input(x, self.settings["in_channels"], first.weight)
        check_signal(x, self.num_nodes)
        batch = as_batch(x)
        if self.input_rows is not None:
            batch = take_nodes(batch, self.input_rows, 1)
        out = self._through_first_dense_layer(batch, current_weight(first))
        out = out if first.bias is None else out + first.bias
        for lin in others:
            out = lin(F.dropout(out.relu(), self.dropout, self.training))
        return out if x.dim() == 3 else out.view(*x.shape[:-2], out.size(1))

    def _through_first_dense_layer(self, x: Tensor, weight: Tensor) -> Tensor:
        convs = list(self.convs)
        for conv, level, size in zip(convs, self.levels, self.pool_sizes, strict=False):
            adjacency = Adjacency(level.edge_index, level.edge_weight)
            # Only the first filter can meet a user's values on fake nodes, which a pool ignores.
            wanted = level.real_mask if size and conv is convs[0] else None
            if not isinstance(conv, PolynomialFilter):
                x = conv(x)
            elif _is_customized(conv):
                x = conv(x, level.edge_index, level.edge_weight)
            elif (filtered := filter_by_frequency(conv, x, adjacency, wanted)) is not None:
                x = filtered  # Where it applies, this saves more than the fused readout.
            elif size is None and conv is convs[-1] and conv.bias is not None:
                filters, matrix = conv.stacked_weight(), conv.laplacian(x, adjacency)
                return ops.readout(x, filters, conv.bias, weight, matrix, conv.chebyshev)
            else:
                x = conv(x, level.edge_index, level.edge_weight)
            x = ops.relu(x) if size is None else ops.max_pool(x, level.real_mask, size, relu=True)
        return ops.dense(x.flatten(1), weight)

    def save(self, path: storage.PathLike) -> None:
        """Write the whole model, graph included, so that :meth:`load` needs nothing else."""
        *hidden, classes = (lin.out_features for lin in self.lins)  # A user may have a new head.
        settings = self.settings | {"hidden_channels": hidden, "out_channels": classes}
        state = dict(self.state_dict())
        for name, _ in self.named_parameters():
            if not name.endswith((".weight", ".bias")):
                raise ValueError(
                    f"'{name}' is not part of a plain ChebNet, so the file could not be loaded. "
                    "Remove the pruning or parametrisation first, or save the state_dict."
                )
        storage.save(
            path, "model", {"settings": settings, "num_nodes": self.num_nodes, "state": state}
        )

    @classmethod
    def load(cls, path: storage.PathLike) -> "ChebNet":
        """The model that :meth:`save` wrote, on the CPU and in eval mode. No code in it is run."""
        content = storage.load(path, "model")
        state = content["state"]
        graphs: list[Data] = []
        while (prefix := f"levels.{len(graphs)}.") + "real_mask" in state:
            own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            graphs.append(Data(**own, num_nodes=len(own["real_mask"])))
        model = cls.__new__(cls)
        torch.nn.Module.__init__(model)
        model.settings = content["settings"]
        with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
            model._build(content["num_nodes"], state.get("input_rows"), graphs)
        model.load_state_dict(state, assign=True)
        return model.eval()
