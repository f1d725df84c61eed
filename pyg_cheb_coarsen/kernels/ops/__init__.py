"""The compiled kernels as differentiable torch operators, each beside its portable twin.

Shapes that do not fit never reach a compiled loop: they go to torch, which broadcasts or refuses.
"""

from .batches import batched_product, swap
from .conv import conv
from .dense import dense, product
from .pool import max_pool
from .readout import readout
from .relu import relu
from .windows import unpool, window_sum

__all__ = [
    "batched_product",
    "conv",
    "dense",
    "max_pool",
    "product",
    "readout",
    "relu",
    "swap",
    "unpool",
    "window_sum",
]
