"""One layer beside stock ``ChebConv``, in the ways to use it that the workloads leave out."""

import copy
import itertools

import torch
from torch.func import functional_call, grad, jvp, vmap
from torch_geometric.nn import ChebConv
from torch_geometric.utils import dropout_edge

from pyg_cheb_coarsen import FastChebConv

from . import graphs
from .measure import median_times, print_header, print_row


def _runs(conv, x, edge_index, thinned):
    """Each returns a result that depends on all of its work."""
    parameters = {name: value.detach() for name, value in conv.named_parameters()}
    halved, edges = copy.deepcopy(conv).bfloat16(), itertools.cycle(thinned)

    def slopes(conv, x, edge_index, **options):
        x = x.detach().requires_grad_()
        loss = conv(x, edge_index).square().sum()
        return torch.autograd.grad(loss, [x, *conv.parameters()], **options)

    def second_derivatives():
        penalty = slopes(conv, x, edge_index, create_graph=True)[0].square().sum()
        return torch.autograd.grad(penalty, [*conv.parameters()])

    def loss(parameters, sample):
        return functional_call(conv, parameters, (sample, edge_index)).square().sum()

    return {
        "Forward and backward": lambda: slopes(conv, x, edge_index),
        "With new edges at each call": lambda: slopes(conv, x, next(edges)),
        "In bfloat16": lambda: slopes(halved, x.bfloat16(), edge_index),
        "A gradient penalty": second_derivatives,
        "Each sample's gradient, by `vmap`": lambda: vmap(grad(loss), (None, 0))(
            parameters, x
        ).values(),
        "`jvp`": lambda: jvp(lambda x: conv(x, edge_index), (x,), (x,)),
    }


def modes(options):
    print_header("16→32, K=5, 8 signals on 5,000 nodes", "Ours, ms", "Stock, ms", "Times ours")
    edge_index = graphs.road(5000).edge_index.to(options.device)
    thinned = [dropout_edge(edge_index, 0.1)[0] for _ in range(4)]
    x = torch.randn(8, 5000, 16, device=options.device)
    fast, stock = (layer(16, 32, 5).to(options.device) for layer in (FastChebConv, ChebConv))
    stock.load_state_dict(fast.state_dict())
    ours, theirs = (_runs(conv, x, edge_index, thinned) for conv in (fast, stock))
    for title in ours:
        for one, other in zip(ours[title](), theirs[title](), strict=True):
            error = (one - other).norm() / other.norm()
            if not error < (0.05 if one.dtype == torch.bfloat16 else 2e-3):
                raise AssertionError(f"{title}: stock differs from ours by {error:.1e}")
        times = median_times({"ours": ours[title], "stock": theirs[title]})
        print_row(title, *times.values(), times["stock"] / times["ours"])
