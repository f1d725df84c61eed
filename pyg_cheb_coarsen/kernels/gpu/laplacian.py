"""The values of ``graph/laplacian.py``'s matrix in one launch, since every call may need them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch
from .phases import finish_task, take_task, wait_for_tasks

_BLOCK = 1024
_PHASES = 3


@triton.jit
def _reciprocal(value):
    return tl.where(value == 0, 0.0, 1 / tl.where(value == 0, 1.0, value))


@triton.jit
def _read_edges(edge_index, weight, entry, edges):
    """Each entry's row, column and weight. After the edges come the nodes, as loops of weight 0."""
    is_edge = entry < edges
    row = tl.where(is_edge, tl.load(edge_index + entry, is_edge), entry - edges)
    column = tl.where(is_edge, tl.load(edge_index + edges + entry, is_edge), row)
    value = 1.0 if weight is None else tl.load(weight + entry, is_edge)
    return row, column, tl.where(row == column, 0.0, value)


@triton.jit(do_not_specialize=["edges", "count", "scale_stride"])
def _fill(
    edge_index,
    weight,
    scale,
    order,
    zeros,
    entries,
    values,
    edges,
    count,
    scale_stride,
    NORMALIZED: tl.constexpr,
    SYMMETRIC: tl.constexpr,
    RESCALE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The phases sum the degrees, make the entries of L, and store them in both sides' order."""
    counters = zeros.to(tl.pointer_type(tl.int32))
    largest, degrees = (zeros + 1).to(tl.pointer_type(tl.float32)), zeros + 2
    tasks = tl.cdiv(count, BLOCK)
    phase, task = take_task(counters, tasks)
    wait_for_tasks(counters, phase * tasks)
    entry = task * BLOCK + tl.arange(0, BLOCK)
    is_inside = entry < count
    if phase == 0:
        row, column, value = _read_edges(edge_index, weight, entry, edges)
        # In float64, the order of the additions is lost in the rounding to float32.
        tl.atomic_add(degrees + row, value.to(tl.float64), entry < edges, sem="relaxed")
    elif phase == 1:
        row, column, value = _read_edges(edge_index, weight, entry, edges)
        diagonal = tl.load(degrees + row, is_inside, other=0.0).to(tl.float32)
        if SYMMETRIC:
            other = tl.load(degrees + column, is_inside, other=0.0).to(tl.float32)
            value = value * _reciprocal(tl.sqrt_rn(diagonal)) * _reciprocal(tl.sqrt_rn(other))
        elif NORMALIZED:
            value *= _reciprocal(diagonal)
        value = tl.where(entry < edges, -value, 1.0 if NORMALIZED else diagonal)
        if scale is not None:
            value *= tl.load(scale + row * scale_stride, is_inside)
        elif RESCALE:
            tl.atomic_max(largest, tl.max(tl.where(is_inside, value, 0.0)), sem="relaxed")
        tl.store(entries + entry, value, is_inside)
    else:
        for side in tl.static_range(2):
            origin = tl.load(order + side * count + entry, is_inside)
            value = tl.load(entries + origin, is_inside)
            if RESCALE:
                if scale is None:
                    value *= _reciprocal(tl.load(largest))
                value -= (origin >= edges).to(tl.float32)
            tl.store(values + side * count + entry, value, is_inside)
    finish_task(counters)


def laplacian_values(
    edge_index: Tensor,
    weight: Tensor | None,
    order: Tensor,
    normalization: str | None,
    rescale: bool,
    scale: Tensor | None,
) -> Tensor:
    """L's entries, or if ``rescale`` those of ``scale * L - I``, in the ``order`` of both sides.

    ``scale`` has a value for each node or one for all. Its default is 1 over the largest entry.
    """
    edges, count = edge_index.size(1), order.size(1)
    zeros = order.new_zeros(2 + count - edges, dtype=torch.float64)  # One fill clears all sums.
    entries, values = (order.new_empty(shape, dtype=torch.float32) for shape in (count, (2, count)))
    weight = None if weight is None else weight.float().contiguous()
    scale_stride = int(scale is not None and scale.numel() > 1)
    launch(
        _fill,
        (_PHASES * triton.cdiv(count, _BLOCK),),
        (edge_index.contiguous(), weight, scale, order, zeros, entries, values),
        (edges, count, scale_stride),
        (normalization is not None, normalization == "sym", rescale, _BLOCK),
    )
    return values
