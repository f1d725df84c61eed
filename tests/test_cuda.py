import contextlib
import copy

import pytest
import torch
from helpers import assert_same_function

from pyg_cheb_coarsen import ChebNet, FastChebConv, GraclusCoarsen, PermutedMaxPool, WaveletConv
from pyg_cheb_coarsen.datasets.mnist import pixel_graph
from pyg_cheb_coarsen.graph import laplacian

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("filter", ["chebyshev", "polynomial", "fourier", "spline"])
def test_the_model_equals_its_cpu_twin(filter):
    model = ChebNet(pixel_graph(8), 2, 3, (5, 4), pool_sizes=(2, 2), filter=filter).double()
    twin, x = copy.deepcopy(model).cuda(), torch.randn(6, 64, 2).double().requires_grad_()
    assert_same_function(twin(x.cuda()).cpu(), model(x), [x])


def test_a_step_does_not_wait_for_the_device():
    model = ChebNet(pixel_graph(8), 1, 3, (5, 4), pool_sizes=(2, 2)).cuda()
    x = torch.randn(6, 64, 1, device="cuda")
    expected = model(x)
    with no_waiting():
        out = model(x)
        out.sum().backward()
    torch.testing.assert_close(out, expected)


def test_a_layer_copies_no_constants_to_the_device():
    graph, x = pixel_graph(8), torch.randn(64, 1, device="cuda")
    wavelet, conv = WaveletConv(1, 2, graph, 0.5).cuda(), FastChebConv(1, 2, 3).cuda()
    edge_index = graph.edge_index.cuda()
    for run in (wavelet, lambda x: conv(x, edge_index, lambda_max=2.5)):
        expected = run(x)
        with no_waiting():
            out = run(x)
        torch.testing.assert_close(out, expected)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_laplacian_made_on_one_stream_serves_another(is_weighted, monkeypatch):
    graph, x = pixel_graph(8).cuda(), torch.randn(64, 1, device="cuda")
    conv, positions = FastChebConv(1, 2, 3).cuda(), laplacian.entry_positions
    weight = graph.edge_weight if is_weighted else None
    expected = conv(x, graph.edge_index.clone(), weight)

    def slow_positions(*arguments):
        torch.cuda._sleep(10**9)
        return positions(*arguments)

    monkeypatch.setattr(laplacian, "entry_positions", slow_positions)
    with torch.cuda.stream(torch.cuda.Stream()):
        conv(x, graph.edge_index, weight)
    torch.testing.assert_close(conv(x, graph.edge_index, weight), expected)


def test_layers_follow_edits_of_the_graph():
    graph = GraclusCoarsen(1)(pixel_graph(6).cuda())
    conv, pool, x = FastChebConv(2, 3, 4), PermutedMaxPool(2), torch.randn(graph.num_nodes, 2)
    for _ in range(2):
        results = []
        for device, g in (("cuda", graph), ("cpu", graph.clone().cpu())):
            out, coarse = pool(conv.to(device)(x.to(device), g.edge_index, g.edge_weight), g)
            results.append((out.cpu(), coarse.edge_index.cpu(), coarse.edge_weight.cpu()))
        torch.testing.assert_close(*results)
        graph.edge_index[1, 0] = graph.edge_index[1, -1]
        graph.edge_weight[1] *= 3
