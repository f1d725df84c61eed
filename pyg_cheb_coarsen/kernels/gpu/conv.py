"""The polynomial filter. Its recurrence runs on the side with fewer channels."""

from torch import Tensor

from ..sparse import SparseMatrix
from .mixing import collect, correlate, spread
from .recurrence import recur

_MATRIX, _TRANSPOSE = 0, 1


def _expand(x: Tensor, orders: int, matrix: SparseMatrix, side: int, chebyshev: bool) -> Tensor:
    samples, nodes, channels = x.shape
    planes = x.new_empty(orders, nodes, samples, channels)
    planes[0] = x.transpose(0, 1)
    recur(planes, matrix, side, chebyshev, clenshaw=False)
    return planes


def _sum(planes: Tensor, matrix: SparseMatrix, side: int, chebyshev: bool) -> Tensor:
    recur(planes, matrix, side, chebyshev, clenshaw=True)
    _, nodes, samples, channels = planes.shape
    return planes.new_empty(samples, nodes, channels).copy_(planes[0].transpose(0, 1))


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, matrix: SparseMatrix, chebyshev: bool
) -> tuple[Tensor, Tensor | None]:
    """The filter's output, and the basis of ``x`` if it made one."""
    orders, out_channels, in_channels = weight.shape
    weight, bias = weight.contiguous(), None if bias is None else bias.contiguous()
    if in_channels <= out_channels:
        basis = _expand(x, orders, matrix, _MATRIX, chebyshev)
        return collect(basis, weight, bias, widens=True), basis
    terms = spread(x.contiguous(), weight, bias, widens=False)
    return _sum(terms, matrix, _MATRIX, chebyshev), None


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    basis: Tensor | None,
    matrix: SparseMatrix,
    chebyshev: bool,
    need_x: bool,
    need_weight: bool,
) -> tuple[Tensor | None, ...]:
    """The gradient of ``x``, and those of ``weight`` and the bias."""
    orders, out_channels, in_channels = weight.shape
    weight, x_grad = weight.contiguous(), None
    parameter_grads: tuple[Tensor | None, ...] = None, None
    if basis is None and out_channels <= in_channels:
        # One basis, that of the output's gradient, gives them all.
        basis = _expand(grad, orders, matrix, _TRANSPOSE, chebyshev)
        if need_weight:
            parameter_grads = correlate(basis, x.contiguous(), widens=False)
        if need_x:
            x_grad = collect(basis, weight, None, widens=False)
        return x_grad, *parameter_grads
    grad = grad.contiguous()
    if need_weight:
        basis = _expand(x, orders, matrix, _MATRIX, chebyshev) if basis is None else basis
        parameter_grads = correlate(basis, grad, widens=True)
    if need_x:
        x_grad = _sum(spread(grad, weight, None, widens=True), matrix, _TRANSPOSE, chebyshev)
    return x_grad, *parameter_grads
