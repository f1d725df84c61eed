"""Filter weights, bias, ReLU and the dense layer in one pass over the nodes.

The activation exists for a few nodes at a time, and the backward pass computes it again. The bias
is one more row of the filter's weights, met by a column of ones. Those rows are padded to whole
registers, because storing part of one is slow; the next node overwrites what the padding yields.
"""

from typing import Any

from .buffers import Array, aligned, empty, scratch, zeroed
from .dot import add_dot_products
from .jit import helper
from .lookahead import rows_of, runs_from
from .matmul import ADD, GATE, RELU, multiply, multiply_fused
from .memory import address, copy
from .planes import Layout
from .simd import REGISTER_BYTES
from .team import Worker, parallel, share, team_size

_BLOCK_BYTES = 200_000  # Of the activation, which stays in the second-level cache.
_BLOCK_COLUMNS = 512
_FORWARD_SAMPLES = 128  # More at once would leave a block's rows too short for dot products.


@helper
def _activate(
    by_node: Array, start: int, filters: Array, width: int, packed: Array, features: Array
) -> Any:
    """Fill ``features`` for the nodes from ``start``. Returns it, and its columns in the layer."""
    groups, orders, nodes, group_size, channels = by_node.shape
    count = min(len(packed), nodes - start)
    for group in range(groups):
        target, source = packed[:, group * group_size :], by_node[group, :, start : start + count]
        for order in range(orders):
            if channels == 1:  # Then it is the samples that are adjacent, in both.
                copy(target[None, :, :, order], source[None, order, :, :, 0])
            else:
                copy(target[:, :, order * channels :], source[order])
    extent = count * by_node.strides[2]
    following = address(by_node[0, 0, start]) + extent
    ahead = runs_from(following, groups * orders, extent, by_node.strides[1], count)
    for node in range(count):
        columns = features[:, node * width : node * width + filters.shape[1]]
        ahead = multiply_fused(columns, packed[node], filters, filters[:0], ahead, RELU)
    return features[:, : count * width], slice(start * width, (start + count) * width)


@parallel
def _readout_forward(
    worker: Worker,
    by_node: Array,
    filters: Array,
    width: int,
    packed: Array,
    features: Array,
    weight: Array,
    sums: Array,
) -> None:
    rank, step = worker.rank, packed.shape[1]
    first, last = share(worker, -(-by_node.shape[2] // step))
    for block in range(first, last):
        active, columns = _activate(
            by_node, block * step, filters, width, packed[rank], features[rank]
        )
        add_dot_products(sums[rank], active, weight[:, columns])


@parallel
def _readout_backward(
    worker: Worker,
    by_node: Array,
    filters: Array,
    width: int,
    packed: Array,
    features: Array,
    weight: Array,
    grad: Array,
    filter_grads: Array,
    weight_grad: Array,
) -> None:
    rank, step = worker.rank, packed.shape[1]
    filter_grad = filter_grads[rank]
    first, last = share(worker, -(-by_node.shape[2] // step))
    for block in range(first, last):
        active, columns = _activate(
            by_node, block * step, filters, width, packed[rank], features[rank]
        )
        ahead = rows_of(weight[:, columns])
        multiply_fused(weight_grad[:, columns], grad.T, active, grad[:0], ahead, ADD)
        # The activation gives way to the gradient of the ReLU's input.
        ahead = rows_of(weight_grad[:, columns.stop : columns.stop + active.shape[1]])
        multiply_fused(active, grad, weight[:, columns], active, ahead, GATE)
        for node in range(active.shape[1] // width):
            node_grad = features[rank, :, node * width : node * width + filters.shape[1]]
            multiply(filter_grad, packed[rank, node].T, node_grad, filter_grad)


def _by_node(x: Array, basis: Array) -> Array:
    """The basis of ``x`` as ``[group, order, node, sample, channel]``."""
    samples, nodes, channels = x.shape
    layout = Layout.of(samples, nodes, channels, basis.shape[1], x.itemsize)
    return layout.by_sample(basis).swapaxes(2, 3)


def _prepare(by_node: Array, samples: int, filters: Array, bias: Array, weight: Array) -> Any:
    """The team's size, and the first five arguments of both kernels."""
    (orders, width, channels), dtype = filters.shape, filters.dtype
    threads = team_size(samples * weight.size)
    padding = -width % (REGISTER_BYTES // dtype.itemsize)
    padded = zeroed((orders * channels + 1, width + padding), dtype)
    padded[:-1, :width], padded[-1, :width] = filters.swapaxes(1, 2).reshape(-1, width), bias
    columns = min(_BLOCK_BYTES // (samples * dtype.itemsize), _BLOCK_COLUMNS)
    step = max(columns // max(width, len(padded)), 1)
    slots = len(by_node) * by_node.shape[3]
    if channels == 1:
        packed = empty((threads, step, len(padded), slots), dtype).swapaxes(2, 3)
    else:
        packed = empty((threads, step, slots, len(padded)), dtype)
    packed[..., -1] = 1
    features = scratch((threads, samples, step * width + padding), dtype)
    return threads, by_node, padded, width, packed, features


def forward(x: Array, basis: Array, filters: Array, bias: Array, weight: Array) -> Array:
    """``relu(Σ basis[k] @ filters[k].T + bias).flatten(1) @ weight.T``, for the basis of ``x``."""
    by_node, out = _by_node(x, basis), empty((len(x), len(weight)), x.dtype)
    group_size = by_node.shape[3]
    groups = -(-len(by_node) // -(-len(x) // _FORWARD_SAMPLES))
    for first in range(0, len(by_node), groups):
        part = out[first * group_size : (first + groups) * group_size]
        threads, *shared = _prepare(
            by_node[first : first + groups], len(part), filters, bias, weight
        )
        sums = zeroed((threads, *part.shape), x.dtype)
        _readout_forward(threads, *shared, weight, sums)
        sums.sum(0, out=part)
    return out


def backward(
    grad: Array, x: Array, basis: Array, filters: Array, bias: Array, weight: Array
) -> tuple[Array, Array, Array]:
    """The gradients of ``filters``, ``bias`` and ``weight``."""
    orders, width, channels = filters.shape
    threads, by_node, padded, *shared = _prepare(_by_node(x, basis), len(x), filters, bias, weight)
    filter_grads = zeroed((threads, *padded.shape), x.dtype)
    weight_grad = empty(weight.shape, x.dtype)
    grads = grad, filter_grads, weight_grad
    _readout_backward(threads, by_node, padded, *shared, weight, *grads)
    total = filter_grads[..., :width].sum(0)
    filter_grad = total[:-1].reshape(orders, channels, width).swapaxes(1, 2)
    return aligned(filter_grad), aligned(total[-1]), weight_grad
