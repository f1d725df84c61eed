"""The maximum over windows of adjacent nodes."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

_BLOCK = 512


@triton.jit(do_not_specialize=["windows", "count"])
def _pool_forward(
    x,
    real,
    out,
    winners,
    windows,
    count,
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK: tl.constexpr,
):
    item = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    window, is_inside = item // CHANNELS, item // CHANNELS < count
    x += window * (SIZE * CHANNELS) + item % CHANNELS
    real += window.to(tl.int32) % windows * SIZE
    best, winner = tl.zeros((BLOCK,), tl.float32), tl.full((BLOCK,), -1, tl.float32)
    for place in range(SIZE):
        is_real = tl.load(real + place, is_inside, other=0) != 0
        value = tl.load(x + place * CHANNELS, is_inside)
        wins = (value > best) | (value != value)
        if not RELU:  # The first real node wins even if it is negative.
            wins |= winner < 0
        best = tl.where(is_real & wins, value, best)
        winner = tl.where(is_real & wins, place, winner)
    tl.store(out + item, best, is_inside)
    tl.store(winners + item, winner, is_inside)


@triton.jit(do_not_specialize=["count"])
def _pool_backward(
    grad, winners, x_grad, count, CHANNELS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    item = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    window, is_inside = item // CHANNELS, item // CHANNELS < count
    x_grad += window * (SIZE * CHANNELS) + item % CHANNELS
    value, winner = tl.load(grad + item, is_inside), tl.load(winners + item, is_inside)
    for place in range(SIZE):
        tl.store(x_grad + place * CHANNELS, tl.where(winner == place, value, 0.0), is_inside)


def forward(x: Tensor, real: Tensor, size: int, relu: bool) -> tuple[Tensor, Tensor]:
    """The maxima, and each one's place in its window, or -1 where none wins."""
    samples, windows, channels = x.size(0), x.size(1) // size, x.size(2)
    out, winners = x.new_empty(samples, windows, channels), x.new_empty(samples, windows, channels)
    launch(
        _pool_forward,
        (triton.cdiv(out.numel(), _BLOCK),),
        (x.contiguous(), real.contiguous(), out, winners, windows, samples * windows),
        (channels, size, relu, _BLOCK),
    )
    return out, winners


def backward(grad: Tensor, winners: Tensor, size: int) -> Tensor:
    samples, windows, channels = grad.shape
    x_grad = grad.new_empty(samples, windows * size, channels)
    launch(
        _pool_backward,
        (triton.cdiv(grad.numel(), _BLOCK),),
        (grad.contiguous(), winners, x_grad, samples * windows),
        (channels, size, _BLOCK),
    )
    return x_grad
