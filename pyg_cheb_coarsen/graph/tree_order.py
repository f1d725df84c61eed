"""Moves signals between a graph's original node order and its padded tree order."""

import torch
from torch import Tensor
from torch_geometric.data import Data

IGNORED_LABEL = -100  # What `cross_entropy` skips.


def real_mask(graph: Data) -> Tensor:
    if not isinstance(graph, Data):
        raise TypeError(f"Expected the graph as a Data or Batch, got a {type(graph).__name__}.")
    if "real_mask" not in graph or "num_levels" not in graph:
        raise ValueError("The graph was never coarsened. Apply GraclusCoarsen(levels) to it first.")
    mask = graph.real_mask
    if mask.dtype != torch.bool or mask.shape != (graph.num_nodes,):
        raise ValueError(
            f"'real_mask' is {mask.dtype} of shape {list(mask.shape)} on a graph of "
            f"{graph.num_nodes} nodes. Apply GraclusCoarsen after any step that changes the nodes."
        )
    return mask


def check_signal(x: Tensor, num_nodes: int, which: str = "nodes", remedy: str = "") -> None:
    if x.dim() < 2 or x.size(-2) != num_nodes:
        found = f"{x.size(-2)} rows on axis -2" if x.dim() > 1 else "no channel axis"
        raise ValueError(
            f"x of shape {list(x.shape)} has {found}, but the graph has {num_nodes} {which}. "
            + (remedy or f"Give x as [..., {num_nodes}, channels].")
        )


def check_padded_signal(x: Tensor, graph: Data) -> Tensor:
    """The graph's ``real_mask``, once ``x`` is known to fit it."""
    mask = real_mask(graph)
    remedy = "Pass the graph of x's own level; to_tree_order(x, graph) pads an unpadded signal."
    check_signal(x, len(mask), "nodes, fake ones included", remedy)
    return mask


def take_nodes(values: Tensor, rows: Tensor, dim: int, fill: int = 0) -> Tensor:
    """``values`` at ``rows`` along ``dim``, and ``fill`` where a row is -1."""
    dim, rows = dim % values.dim(), rows.to(values.device)
    trailing = values.shape[dim + 1 :]
    if trailing.numel() == 1:  # torch selects single items far faster on the last axis.
        values = values.flatten(dim)
    taken = values.index_select(dim, rows.clamp(min=0))
    taken.masked_fill_((rows < 0).view(-1, *[1] * (values.dim() - dim - 1)), fill)
    return taken.view(*values.shape[:dim], len(rows), *trailing)


def take_targets(y: Tensor, rows: Tensor, dim: int) -> Tensor:
    """:func:`take_nodes` for per-node targets: integer labels are padded to be ignored."""
    if y.is_floating_point() or y.is_complex() or y.dtype == torch.bool:
        return take_nodes(y, rows, dim)
    return take_nodes(y if y.dtype.is_signed else y.long(), rows, dim, IGNORED_LABEL)


def _original_rows(graph: Data) -> Tensor:
    """``perm``, counted through the whole of a batch."""
    mask = real_mask(graph)
    if "perm" not in graph:
        raise ValueError(
            "A coarse graph has no original node order. Unpool to the graph that GraclusCoarsen "
            "returned, and pass that."
        )
    if "ptr" not in graph:
        return graph.perm
    real_before = torch.nn.functional.pad(mask.cumsum(0), (1, 0))[graph.ptr[:-1]]
    return torch.where(mask, graph.perm + real_before[graph.batch], -1)


def to_tree_order(x: Tensor, graph: Data) -> Tensor:
    """Permute ``x``, ``[..., N, F]`` in the original node order, and pad it with zeros."""
    rows = _original_rows(graph)
    check_signal(x, int(graph.real_mask.sum()), "real nodes")
    return take_nodes(x, rows, -2)


def from_tree_order(x: Tensor, graph: Data) -> Tensor:
    """Drop the fake nodes of ``x``, ``[..., N', F]``, and restore the original node order."""
    rows = _original_rows(graph)
    places = check_padded_signal(x, graph).nonzero().view(-1)
    return x.index_select(-2, torch.empty_like(places).index_copy(0, rows[places], places))


def drop_fake(x: Tensor, graph: Data) -> tuple[Tensor, Tensor]:
    """The real nodes of ``x``, in tree order, and the graph that each belongs to.

    Use it before whatever reduces over nodes: ``global_mean_pool(*drop_fake(x, graph))``.
    """
    places = check_padded_signal(x, graph).nonzero().view(-1)
    batch = graph.batch[places] if "batch" in graph else torch.zeros_like(places)
    return x.index_select(-2, places), batch
