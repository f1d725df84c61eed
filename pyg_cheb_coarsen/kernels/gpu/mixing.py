"""The dense products between planes, signals and weights, each read and written where it lies.

A *row* is one node of one sample, counted as in the planes. A *term* is one narrow channel of one
order. ``tf32x3`` has float32's precision, from three products on the tensor cores.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .launch import launch


class _Tiling(NamedTuple):
    """The most that one program multiplies at once: ``[height, depth] @ [depth, width]``."""

    height: int
    width: int
    depth: int
    warps: int
    stages: int

    def fitted(self, *sizes: int) -> list[int]:
        """Each side is a power of two, and at least 16."""
        sides = zip(sizes, self, strict=False)
        return [min(max(triton.next_power_of_2(size), 16), most) for size, most in sides]


_MIX = _Tiling(64, 64, 32, warps=4, stages=3)
_CORRELATE = _Tiling(64, 64, 32, warps=4, stages=3)
_PROGRAMS = 512  # About enough to fill a large GPU.


@triton.jit
def _in_planes(row, term, rows, NARROW: tl.constexpr):
    return (term // NARROW).to(tl.int64) * rows * NARROW + term % NARROW + row.to(tl.int64) * NARROW


@triton.jit
def _in_signals(row, channel, nodes, samples, WIDE: tl.constexpr):
    return (row % samples * nodes + row // samples).to(tl.int64) * WIDE + channel


@triton.jit
def _in_weight(term, channel, NARROW: tl.constexpr, WIDE: tl.constexpr, WIDENS: tl.constexpr):
    """The weight is ``[K, wide, narrow]`` if the layer ``WIDENS``, else ``[K, narrow, wide]``."""
    if WIDENS:
        return term // NARROW * (WIDE * NARROW) + term % NARROW + channel * NARROW
    else:
        return term * WIDE + channel


@triton.jit(do_not_specialize=["nodes"])
def _mix(
    source,
    weight,
    bias,
    target,
    nodes,
    samples,
    TERMS: tl.constexpr,
    NARROW: tl.constexpr,
    WIDE: tl.constexpr,
    WIDENS: tl.constexpr,
    TO_PLANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    INNER: tl.constexpr = WIDE if TO_PLANES else TERMS
    OUTER: tl.constexpr = TERMS if TO_PLANES else WIDE
    rows, column_tiles = nodes * samples, tl.cdiv(OUTER, COLUMNS)
    row = tl.program_id(0) // column_tiles * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % column_tiles * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, INNER, DEPTH):
        across, down = first + tl.arange(0, DEPTH)[None, :], first + tl.arange(0, DEPTH)[:, None]
        if TO_PLANES:
            sources = source + _in_signals(row, across, nodes, samples, WIDE)
            weights = weight + _in_weight(column, down, NARROW, WIDE, WIDENS)
        else:
            sources = source + _in_planes(row, across, rows, NARROW)
            weights = weight + _in_weight(down, column, NARROW, WIDE, WIDENS)
        left = tl.load(sources, (row < rows) & (across < INNER), other=0.0)
        right = tl.load(weights, (down < INNER) & (column < OUTER), other=0.0)
        sums = tl.dot(left, right, sums, input_precision="tf32x3")
    if bias is not None:  # Among planes, only the first gets it.
        sums += tl.load(bias + column, column < (NARROW if TO_PLANES else WIDE), other=0.0)
    if TO_PLANES:
        targets = target + _in_planes(row, column, rows, NARROW)
    else:
        targets = target + _in_signals(row, column, nodes, samples, WIDE)
    tl.store(targets, sums, (row < rows) & (column < OUTER))


@triton.jit(do_not_specialize=["nodes"])
def _correlate(
    planes,
    signals,
    weight_shares,
    bias_shares,
    nodes,
    samples,
    TERMS: tl.constexpr,
    NARROW: tl.constexpr,
    WIDE: tl.constexpr,
    WIDENS: tl.constexpr,
    ROWS: tl.constexpr,
    TERM_TILE: tl.constexpr,
    CHANNEL_TILE: tl.constexpr,
):
    """One tile of the gradients, over the share of the rows that the grid's second axis names."""
    rows, channel_tiles, share = nodes * samples, tl.cdiv(WIDE, CHANNEL_TILE), tl.program_id(1)
    first_term = tl.program_id(0) // channel_tiles * TERM_TILE
    first_channel = tl.program_id(0) % channel_tiles * CHANNEL_TILE
    term, channel = first_term + tl.arange(0, TERM_TILE), first_channel + tl.arange(0, CHANNEL_TILE)
    sums = tl.zeros((TERM_TILE, CHANNEL_TILE), tl.float32)
    output_sums = tl.zeros((ROWS, CHANNEL_TILE if WIDENS else TERM_TILE), tl.float32)
    for first in range(share * ROWS, rows, tl.num_programs(1) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        terms = planes + _in_planes(row, term[None, :], rows, NARROW)
        channels = signals + _in_signals(row, channel[None, :], nodes, samples, WIDE)
        left = tl.load(terms, (row < rows) & (term[None, :] < TERMS), other=0.0)
        right = tl.load(channels, (row < rows) & (channel[None, :] < WIDE), other=0.0)
        sums = tl.dot(left.T, right, sums, input_precision="tf32x3")
        output_sums += right if WIDENS else left
    weight_shares += share.to(tl.int64) * (TERMS * WIDE)
    places = _in_weight(term[:, None], channel[None, :], NARROW, WIDE, WIDENS)
    tl.store(weight_shares + places, sums, (term[:, None] < TERMS) & (channel[None, :] < WIDE))
    if WIDENS:
        if first_term == 0:
            tl.store(bias_shares + share * WIDE + channel, tl.sum(output_sums, 0), channel < WIDE)
    elif first_channel == 0:
        tl.store(bias_shares + share * NARROW + term, tl.sum(output_sums, 0), term < NARROW)


def _launch_mix(
    planes: Tensor,
    signals: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    widens: bool,
    to_planes: bool,
) -> None:
    orders, nodes, samples, narrow = planes.shape
    terms, wide = orders * narrow, signals.size(2)
    source, target = (signals, planes) if to_planes else (planes, signals)
    inner, outer = (wide, terms) if to_planes else (terms, wide)
    rows, columns, depth = _MIX.fitted(nodes * samples, outer, inner)
    launch(
        _mix,
        (triton.cdiv(nodes * samples, rows) * triton.cdiv(outer, columns),),
        (source, weight, bias, target, nodes, samples),
        (terms, narrow, wide, widens, to_planes, rows, columns, depth),
        num_warps=_MIX.warps,
        num_stages=_MIX.stages,
    )


def collect(planes: Tensor, weight: Tensor, bias: Tensor | None, widens: bool) -> Tensor:
    """The signals that are the sum of each plane times its weight."""
    _, nodes, samples, _ = planes.shape
    signals = planes.new_empty(samples, nodes, weight.size(1 if widens else 2))
    _launch_mix(planes, signals, weight, bias, widens, to_planes=False)
    return signals


def spread(signals: Tensor, weight: Tensor, bias: Tensor | None, widens: bool) -> Tensor:
    """The planes that are the signals times each order's weight."""
    samples, nodes, _ = signals.shape
    planes = signals.new_empty(weight.size(0), nodes, samples, weight.size(2 if widens else 1))
    _launch_mix(planes, signals, weight, bias, widens, to_planes=True)
    return planes


def correlate(planes: Tensor, signals: Tensor, widens: bool) -> tuple[Tensor, Tensor]:
    """The weight's and the bias's gradients. The output's is in ``signals`` if the layer widens."""
    orders, nodes, samples, narrow = planes.shape
    terms, wide = orders * narrow, signals.size(2)
    term_tile, channel_tile, rows = _CORRELATE.fitted(terms, wide, nodes * samples)
    tiles = triton.cdiv(terms, term_tile) * triton.cdiv(wide, channel_tile)
    shares = min(triton.cdiv(_PROGRAMS, tiles), triton.cdiv(nodes * samples, 4 * rows))
    outputs, inputs = (wide, narrow) if widens else (narrow, wide)
    weight_shares = planes.new_empty(shares, orders, outputs, inputs)
    bias_shares = planes.new_empty(shares, outputs)
    launch(
        _correlate,
        (tiles, shares),
        (planes, signals, weight_shares, bias_shares, nodes, samples),
        (terms, narrow, wide, widens, rows, term_tile, channel_tile),
        num_warps=_CORRELATE.warps,
        num_stages=_CORRELATE.stages,
    )
    return weight_shares.sum(0), bias_shares.sum(0)
