"""``torch.func`` and forward-mode AD give what stock PyG, or plain autograd, gives."""

from functools import partial

import pytest
import torch
from helpers import assert_same_function, pair
from torch.autograd import forward_ad, functional
from torch.func import (
    functional_call,
    functionalize,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    linearize,
    vmap,
)
from torch.fx.experimental.proxy_tensor import make_fx

from pyg_cheb_coarsen import ChebNet, FastChebConv, GraclusCoarsen, PermutedMaxPool, WaveletConv
from pyg_cheb_coarsen.datasets.mnist import pixel_graph


def forward_mode(function):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent

    return tangent


TRANSFORMS = {
    "jacrev": jacrev,
    "jacfwd": jacfwd,
    "hessian": lambda function: hessian(lambda x: function(x).square().sum()),
    "vmap": lambda function: lambda x: vmap(function)(torch.stack([x, x.square()])),
    "forward_ad": forward_mode,
    "forward over forward": lambda function: jacfwd(jacfwd(lambda x: function(x.sin()).tanh())),
    "vectorized": lambda function: partial(functional.jacobian, function, vectorize=True),
    "vectorized forward": lambda function: partial(
        functional.jacobian, function, vectorize=True, strategy="forward-mode"
    ),
    "linearize": lambda function: lambda x: linearize(function, x)[1](x.cos()),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("out_channels", [1, 3])
def test_the_layer_equals_stock(transform, out_channels):
    fast, stock = pair(2, out_channels, 4)
    edge_index = torch.tensor([[0, 1, 1, 2, 3, 3, 3], [1, 0, 2, 3, 0, 0, 3]])
    x, weight = torch.randn(4, 2).double(), torch.rand(7).double() + 0.1

    def results(conv):
        return (
            conv(x, edge_index, weight),  # What this call remembers must not serve the next.
            transform(lambda x: conv(x, edge_index, weight))(x),
            transform(lambda weight: conv(x, edge_index, weight))(weight),
            conv(x, edge_index, weight),
        )

    torch.testing.assert_close(results(fast), results(stock))


@pytest.mark.parametrize(("outer", "inner"), [(jacrev, jacfwd), (functionalize, jacrev)])
def test_nested_transforms(outer, inner):
    fast, stock = pair(2, 3, 4)
    x, edge_index = torch.randn(6, 2).double(), torch.randint(6, (2, 15))

    def result(conv):
        return outer(inner(lambda x: conv(x.sin(), edge_index).tanh()))(x)

    torch.testing.assert_close(result(fast), result(stock))


def test_a_constant_graph_is_prepared_once(laplacian_builds):
    conv, graph, x = FastChebConv(2, 3, 3), pixel_graph(4), torch.randn(16, 2)
    function = partial(
        conv, edge_index=graph.edge_index, edge_weight=graph.edge_weight, lambda_max=1.7
    )
    jacobians = jacrev(function)(x), jacfwd(function)(x)
    for jacobian in jacobians:
        torch.testing.assert_close(jacobian, functional.jacobian(function, x))
    assert len(laplacian_builds) == 1


@pytest.mark.parametrize("transform", ["vmap", "jacrev"])
def test_weights_that_are_learned_outside_a_transform(transform):
    fast, stock = pair(2, 3, 4)
    graph, x = pixel_graph(4), torch.randn(16, 2).double()
    weight = graph.edge_weight.double().requires_grad_()
    layers = (partial(c, edge_index=graph.edge_index, edge_weight=weight) for c in (fast, stock))
    assert_same_function(*(TRANSFORMS[transform](layer)(x) for layer in layers), [weight])


def test_a_tangent_that_enters_the_backward_pass_is_never_dropped():
    x, stack = torch.randn(16, 2).requires_grad_(), torch.randn(2, 16, 3)
    out = FastChebConv(2, 3, 3)(x, pixel_graph(4).edge_index)

    def backward(grad, **options):
        return torch.autograd.grad(out, x, grad, retain_graph=True, **options)[0]

    tangent = forward_mode(partial(backward, create_graph=True))(stack[0])
    torch.testing.assert_close(tangent, backward(stack[0].cos()))
    with pytest.raises(RuntimeError):
        jvp(vmap(backward), (stack,), (stack,))


@pytest.mark.parametrize("transform", [lambda function: function, grad], ids=["plain", "grad"])
def test_a_trace_follows_the_edges_that_it_is_given(transform):
    conv, x, (first, second) = (
        FastChebConv(2, 3, 3),
        torch.randn(6, 2),
        torch.randint(6, (2, 2, 20)),
    )

    def function(x, edge_index):
        return transform(lambda x: conv(x, edge_index).tanh().sum())(x)

    conv(x, first)  # Its Laplacian is now remembered.
    torch.testing.assert_close(make_fx(function)(x, first)(x, second), function(x, second))


class Pooled(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.graph, self.pool = GraclusCoarsen(1)(graph), PermutedMaxPool(2)
        self.lin, self.conv = torch.nn.Linear(2, 2), FastChebConv(2, 3, 3)

    def forward(self, x):
        x, coarse = self.pool(self.lin(x[..., : self.graph.num_nodes, :]), self.graph)
        return self.conv(x, coarse.edge_index, coarse.edge_weight)


MODELS = {
    "fused": lambda graph: ChebNet(graph, 2, 3, (8,), 3),
    "pooled": lambda graph: ChebNet(graph, 2, 3, (4, 3), 3, (2, 2)),
    "wavelet": lambda graph: WaveletConv(2, 3, graph, 0.37),
    "layers": lambda graph: Pooled(pixel_graph(4)),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_gradients_for_each_sample(make):
    model, x = make(pixel_graph(6)).double(), torch.randn(5, 36, 2).double()
    parameters = dict(model.named_parameters())

    def loss(parameters, sample):
        return functional_call(model, parameters, sample).square().sum()

    together = vmap(grad(loss), in_dims=(None, 0))(parameters, x)
    for place, sample in enumerate(x):
        alone = torch.autograd.grad(loss(parameters, sample), [*parameters.values()])
        torch.testing.assert_close([grads[place] for grads in together.values()], [*alone])


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_stack_of_gradients(make):
    model, x = make(pixel_graph(6)).double(), torch.randn(5, 36, 2).double().requires_grad_()
    out = model(x).tanh()
    stack = torch.randn(3, *out.shape).double()

    def backward(grad, **options):
        return torch.autograd.grad(out, x, grad, retain_graph=True, **options)[0]

    expected = torch.stack([backward(grad, create_graph=True) for grad in stack])
    torch.testing.assert_close(vmap(backward)(stack), expected)
    together = backward(stack, is_grads_batched=True, create_graph=True)
    both = [
        torch.autograd.grad(g.square().sum(), x, retain_graph=True) for g in (together, expected)
    ]
    torch.testing.assert_close(*both)
