"""Pictures of hierarchies, filters and runs. Each draws on ``ax``, or a new one, and returns it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .graph import coarse_graph
from .graph.adjacency import check_node_ids, read_graph
from .graph.fourier import eigendecomposition
from .graph.memo import Memo
from .graph.tree_order import real_mask
from .nn.fourier_conv import SpectralFilter
from .nn.polynomial_conv import PolynomialFilter
from .storage import PathLike

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("pyg_cheb_coarsen.plot needs matplotlib: pip install matplotlib") from error

_MAX_CURVES = 32


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _plain(text: Any) -> Any:
    """Keep matplotlib from reading a user's ``$`` as a formula."""
    text.set(parse_math=False, usetex=False)
    return text


def _draw_edges(ax: Axes, graph: Data, pos: Any) -> tuple[np.ndarray, np.ndarray]:
    """Draw the graph in grey. Returns its positions and edges."""
    edge_index, _, num_nodes = read_graph(graph)
    pos = graph.pos if pos is None else pos
    if pos is None:
        raise ValueError("The graph has no 'pos'. Pass pos=..., one row of coordinates a node.")
    pos = torch.as_tensor(pos).numpy(force=True)
    if pos.ndim != 2 or len(pos) != num_nodes or pos.shape[1] < 2:
        raise ValueError(
            f"'pos' must be [{num_nodes}, 2 or more], got {list(pos.shape)}. On a coarsened graph, "
            "pass to_tree_order(pos, graph)."
        )
    pos, edges = pos[:, :2], edge_index.numpy(force=True).T
    ax.add_collection(LineCollection(list(pos[edges]), colors="0.85", linewidths=0.5, zorder=0))
    ax.set_aspect("equal")
    ax.set_axis_off()
    return pos, edges


def _marker_area(num_nodes: int) -> float:
    return float(np.clip(8000 / max(num_nodes, 1), 2, 80))


def _contrasting_colors(edges: np.ndarray, count: int) -> Any:
    """A colour for each of ``count`` nodes that its neighbours use the least."""
    rng, used_nearby = np.random.default_rng(0), np.zeros((count, 10))
    edges = np.unique(np.concatenate([edges, edges[:, ::-1]]), axis=0)
    chosen = []
    for node, neighbors in enumerate(
        np.split(edges[:, 1], edges[:, 0].searchsorted(range(1, count)))
    ):
        chosen.append(np.argmin(used_nearby[node] + rng.random(10)))
        used_nearby[neighbors, chosen[-1]] += 1
    return colormaps["tab10"](chosen)


def clusters(graph: Data, level: int = 1, ax: Axes | None = None, pos: Any = None) -> Axes:
    """The real nodes of a coarsened graph, coloured and linked by their cluster at ``level``."""
    count, real = int(coarse_graph(graph, level).real_mask.sum()), real_mask(graph).cpu().numpy()
    ax = _axes(ax)
    pos, edges = _draw_edges(ax, graph, pos)
    cluster = np.arange(len(real)) >> level
    palette = _contrasting_colors(cluster[edges], len(real) >> level)
    inner = edges[cluster[edges[:, 0]] == cluster[edges[:, 1]]]
    colors = palette[cluster[inner[:, 0]]]
    ax.add_collection(LineCollection(list(pos[inner]), colors=colors, linewidths=1.8, zorder=1))
    x, y = pos[real].T
    ax.scatter(x, y, c=palette[cluster[real]], s=_marker_area(real.sum()), linewidths=0)
    ax.set_title(f"Level {level}: {count:,} clusters")
    return ax


def frequency_response(
    conv: torch.nn.Module,
    ax: Axes | None = None,
    in_channel: int = 0,
    lambda_max: float = 2.0,
    labels: Sequence[str] | None = None,
) -> Axes:
    """The gain from ``in_channel`` to each of the first 32 output channels, by eigenvalue."""
    if isinstance(conv, SpectralFilter):
        eigenvalues = conv.fourier.eigenvalues.numpy(force=True)
        gains = conv.response()[:, in_channel].numpy(force=True)
    elif hasattr(conv, "lins") and hasattr(conv, "normalization"):  # PyG's ChebConv too.
        layer: Any = conv
        theta = torch.stack([lin.weight[:, in_channel] for lin in layer.lins]).numpy(force=True)
        eigenvalues = np.linspace(0, lambda_max, 400)
        if isinstance(conv, PolynomialFilter) and not conv.chebyshev:
            gains = np.polynomial.polynomial.polyval(eigenvalues, theta).T
        else:
            gains = np.polynomial.chebyshev.chebval(2 * eigenvalues / lambda_max - 1, theta).T
    else:
        raise TypeError(f"A {type(conv).__name__} has no frequency response.")
    ax = _axes(ax)
    lines = ax.plot(eigenvalues, gains[:, :_MAX_CURVES], linewidth=1.2)
    ax.set(xlabel="Eigenvalue of the Laplacian", ylabel="Gain", title="Frequency response")
    if labels is not None:
        # The texts are set afterwards, because a legend hides labels that start with "_".
        texts = ax.legend(lines, ["-"] * len(lines)).get_texts()
        for text, label in zip(texts, labels, strict=False):
            _plain(text).set_text(str(label))
    return ax


@torch.no_grad()
def filter_reach(
    conv: Any,
    graph: Data,
    node: int,
    ax: Axes | None = None,
    pos: Any = None,
    in_channel: int = 0,
    out_channel: int = 0,
    names: Sequence[str | None] | None = None,
) -> Axes:
    """The filter's response to an impulse at ``node``. With ``names``, the strongest are named.

    A graph without positions, such as a word graph, gets a bar for each of the 20 strongest nodes.
    """
    edge_index, edge_weight, num_nodes = read_graph(graph)
    check_node_ids("node", torch.tensor(node), num_nodes, "Pass a node of this graph.")
    impulse = next(conv.parameters()).new_zeros(2, num_nodes, conv.in_channels)
    impulse[0, node, in_channel] = 1
    out: Tensor = conv(impulse, edge_index, edge_weight) if hasattr(conv, "lins") else conv(impulse)
    response = (out[0] - out[1])[:, out_channel].numpy(force=True)  # The bias cancels.
    reached = np.flatnonzero(response)
    strongest = reached[np.argsort(-np.abs(response[reached]), kind="stable")]

    def name(index: int) -> str:
        return f"node {index}" if names is None else str(names[index])

    ax = _axes(ax)
    _plain(ax.set_title(f"Response to an impulse at {name(node)}"))
    if pos is None and graph.pos is None:
        shown = strongest[:20][::-1]
        ax.barh(range(len(shown)), response[shown])
        ax.set_yticks(range(len(shown)), [name(i) for i in shown], parse_math=False, usetex=False)
        return ax
    pos, _ = _draw_edges(ax, graph, pos)
    limit, area = np.abs(response).max() or 1, 3 * _marker_area(num_nodes)
    style: dict[str, Any] = {"cmap": "coolwarm", "vmin": -limit, "vmax": limit, "linewidths": 0}
    x, y = pos[strongest[::-1]].T
    dots = ax.scatter(x, y, c=response[strongest[::-1]], s=area, **style)
    ax.scatter(pos[node, 0], pos[node, 1], s=area, facecolors="none", edgecolors="black")
    ax.figure.colorbar(dots, ax=ax, shrink=0.7)
    for index in strongest[: 0 if names is None else 10]:
        _plain(ax.annotate(name(index), pos[index], (4, 4), textcoords="offset points"))
    return ax


def spectrum(graph: Data, ax: Axes | None = None, normalization: str | None = "sym") -> Axes:
    """The Laplacian's eigenvalues at each level of a coarsened graph, without its fake nodes."""
    real_mask(graph)
    ax = _axes(ax)
    for level in range(int(graph.num_levels.min()) + 1):
        coarse = coarse_graph(graph, level)
        edge_index, weight, _ = read_graph(coarse)
        ids = coarse.real_mask.cumsum(0) - 1
        real = Data(edge_index=ids[edge_index], edge_weight=weight, num_nodes=int(ids[-1]) + 1)
        values = eigendecomposition(Memo(), real, normalization)[0].numpy(force=True)
        ax.plot(
            np.linspace(0, 1, len(values)), values, label=f"Level {level}: {len(values):,} nodes"
        )
    ax.set(xlabel="Rank, as a share of the nodes", ylabel="Eigenvalue", title="Spectrum by level")
    ax.legend()
    return ax


def training_curves(metrics: dict[str, Any] | PathLike, ax: Axes | None = None) -> Axes:
    """The loss by epoch, and the validation accuracy if there is one, from a ``metrics.json``."""
    run = metrics if isinstance(metrics, dict) else json.loads(Path(metrics).read_text())
    history, ax = run["history"], _axes(ax)
    epochs = [record["epoch"] for record in history]
    ax.plot(epochs, [record["loss"] for record in history], ".-", color="C0")
    ax.set_xlabel("Epoch")
    ax.set_ylabel("Training loss", color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if history and "validation_accuracy" in history[0]:
        right = ax.twinx()
        right.plot(epochs, [100 * r["validation_accuracy"] for r in history], ".-", color="C1")
        right.set_ylabel("Validation accuracy, %", color="C1")
    score = f": {run['test_accuracy']:.2%} on the test set" if "test_accuracy" in run else ""
    _plain(ax.set_title(f"{run.get('recipe', 'Training')}{score}"))
    return ax
