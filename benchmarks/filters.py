"""The other filters beside their plain dense versions in torch."""

import torch
from torch_geometric.utils import get_laplacian, to_dense_adj

from pyg_cheb_coarsen import FourierConv, PolynomialConv, SpectralSplineConv, WaveletConv

from . import graphs
from .measure import median_times, print_header, print_row


def _on_nodes(matrix, x):
    return torch.einsum("mn,bnf->bmf", matrix, x)


def _pairs(graph, channels, device):
    """Each layer, its call, and the same in dense algebra with all that is constant precomputed."""
    edge_index, weight = get_laplacian(graph.edge_index, normalization="sym")
    laplacian = to_dense_adj(edge_index, edge_attr=weight)[0].to(device)
    edge_index = graph.edge_index.to(device)
    polynomial = PolynomialConv(*channels, K=5).to(device)

    def dense_polynomial(x):
        powers = [x]
        for _ in polynomial.lins[1:]:
            powers.append(_on_nodes(laplacian, powers[-1]))
        return sum(lin(x) for lin, x in zip(polynomial.lins, powers, strict=True)) + polynomial.bias

    yield polynomial, lambda x: polynomial(x, edge_index), dense_polynomial

    for conv in (FourierConv(*channels, graph), SpectralSplineConv(*channels, graph, K=25)):

        def dense_spectral(x, conv=conv):
            basis = conv.fourier.eigenvectors
            spectrum = torch.einsum("bni,nio->bno", _on_nodes(basis.T, x), conv.response())
            return _on_nodes(basis, spectrum) + conv.bias

        yield conv.to(device), conv, dense_spectral

    wavelet = WaveletConv(*channels, graph, scale=1.0).to(device)
    heat, inverse = (torch.linalg.matrix_exp(s * laplacian.double()).float() for s in (-1, 1))

    def dense_wavelet(x):
        filtered = _on_nodes(heat, wavelet.theta[:, None] * _on_nodes(inverse, x))
        return wavelet.lin(filtered) + wavelet.bias

    yield wavelet, wavelet, dense_wavelet


def filters(options):
    print_header("Layer, 16→32 on 32 signals", "Nodes", "Ours, ms", "Dense, ms", "Times ours")
    for nodes in (784, 2500):
        x = torch.randn(32, nodes, 16, device=options.device, requires_grad=True)
        grad = torch.randn(32, nodes, 32, device=options.device)
        for conv, *calls in _pairs(graphs.mesh(nodes), (16, 32), options.device):
            torch.testing.assert_close(calls[0](x), calls[1](x), rtol=1e-3, atol=1e-3)
            leaves = [x, *conv.parameters()]
            runs = {
                c: lambda c=c, x=x, t=leaves, g=grad: torch.autograd.grad(c(x), t, g) for c in calls
            }
            ours, dense = median_times(runs).values()
            print_row(type(conv).__name__, f"{nodes:,}", ours, dense, dense / ours)
