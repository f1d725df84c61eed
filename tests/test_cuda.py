import contextlib
import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_same_function, run_python, untidy_graph
from torch.fx.experimental.proxy_tensor import make_fx
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import ChebNet, FastChebConv, GraclusCoarsen, PermutedMaxPool, WaveletConv
from pyg_cheb_coarsen.datasets.mnist import pixel_graph
from pyg_cheb_coarsen.experiments.command import main
from pyg_cheb_coarsen.graph import laplacian
from pyg_cheb_coarsen.graph.adjacency import Adjacency

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("filter", ["chebyshev", "polynomial", "fourier", "spline"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.double, 1e-9), (torch.float, 1e-4)])
def test_the_model_equals_its_cpu_twin(filter, dtype, tolerance):
    model = ChebNet(pixel_graph(8), 2, 3, (5, 4), pool_sizes=(2, 2), filter=filter).to(dtype)
    twin, x = copy.deepcopy(model).cuda(), torch.randn(6, 64, 2, dtype=dtype).requires_grad_()
    assert_same_function(twin(x.cuda()).cpu(), model(x), [x], tolerance=tolerance)


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("seed", range(2, 10))
def test_the_layer_equals_stock(seed, normalization):
    graph = untidy_graph(seed).cuda()
    settings = 3, 1 + seed % 5, seed - 1, normalization, seed % 2 == 0
    flow = "target_to_source" if seed > 6 else "source_to_target"
    fast, stock = (layer(*settings, flow=flow).cuda() for layer in (FastChebConv, ChebConv))
    fast.load_state_dict(stock.state_dict())
    x = torch.randn(3, graph.num_nodes, 2, device="cuda").permute(2, 1, 0)
    inputs = [x.requires_grad_()] if seed % 4 else []
    weight = graph.edge_weight.float() if seed % 3 else None
    outs = (layer(x, graph.edge_index, weight, lambda_max=7.0) for layer in (fast, stock))
    leaves = ([*inputs, *layer.parameters()] for layer in (fast, stock))
    assert_same_function(*outs, *leaves, tolerance=1e-4)


def hub_layer(nodes, channels):
    """A layer and its arguments, on a weighted graph whose first nodes have most of the edges."""
    edge_index = (torch.rand(2, 4 * nodes) ** torch.tensor([[1], [5]]) * nodes).long()
    edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1).cuda()
    weight = torch.rand(4 * nodes, device="cuda").repeat(2)
    x = torch.randn(nodes, channels[0], device="cuda", requires_grad=True)
    return FastChebConv(*channels, K=9).cuda(), x, edge_index, weight


def step(conv, x, *graph):
    out = conv(x, *graph)
    return out, *torch.autograd.grad(out.square().sum(), [x, *conv.parameters()])


@pytest.mark.parametrize("channels", [(1, 3), (40, 33), (130, 130)])
@pytest.mark.parametrize("nodes", [700, 9_000, 200_000])
def test_hubs_give_the_right_bits_every_time(nodes, channels):
    """A race between the programs of a launch would show here, above all beside another stream."""
    conv, x, edge_index, weight = hub_layer(nodes, channels)
    first = step(conv, x, edge_index, weight)
    exact = step(copy.deepcopy(conv).double(), x.double(), edge_index, weight.double())
    for ours, theirs in zip(first, exact, strict=True):
        assert (ours - theirs).norm() < 2e-5 * theirs.norm()

    def repeat(stream):
        with torch.cuda.stream(stream):
            own = copy.deepcopy(conv), x.detach().requires_grad_(), edge_index, weight
            return all(all(map(torch.equal, step(*own), first)) for _ in range(20))

    torch.cuda.synchronize()
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(repeat, [torch.cuda.Stream(), torch.cuda.Stream()]))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_laplacian_made_on_one_stream_serves_another(is_weighted, monkeypatch):
    conv, x, edge_index, weight = hub_layer(300, (2, 3))
    weight, positions = weight if is_weighted else None, laplacian.entry_positions
    expected = conv(x, edge_index.clone(), weight)

    def slow_positions(*arguments):
        torch.cuda._sleep(10**9)
        return positions(*arguments)

    monkeypatch.setattr(laplacian, "entry_positions", slow_positions)
    with torch.cuda.stream(torch.cuda.Stream()):
        conv.laplacian(x, Adjacency(edge_index, weight))
    assert torch.equal(conv(x, edge_index, weight), expected)


def test_a_step_can_be_captured_in_a_cuda_graph():
    conv, x, edge_index, weight = hub_layer(3000, (4, 6))
    step(conv, x, edge_index, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step(conv, x, edge_index, weight)
    for _ in range(2):
        x.data.normal_(), weight.data.uniform_()
        graph.replay()
        twin = copy.deepcopy(conv), x.detach().requires_grad_(), edge_index.clone(), weight.clone()
        torch.testing.assert_close(results, step(*twin), rtol=0, atol=0)


def test_opcheck():
    conv, x, edge_index, weight = hub_layer(200, (2, 5))
    matrix, library = conv.laplacian(x, Adjacency(edge_index, weight)), torch.ops.pyg_cheb_coarsen
    filters, real = conv.stacked_weight().detach().requires_grad_(), x[:, 0] > 0
    x = x.detach()[None].requires_grad_()
    for operator, *arguments in (
        (library.conv, x, filters, conv.bias, *matrix, True, [9, 200, 1, 2]),
        (library.conv, x, filters, None, *matrix, False, [0]),
        (library.max_pool, x, real, 2, True),
        (library.csr_pattern, edge_index, 200),
    ):
        assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


def small_model():
    model = ChebNet(pixel_graph(8), 1, 3, (5, 4), pool_sizes=(2, 2)).cuda()
    return model, torch.randn(6, 64, 1, device="cuda")


def test_compile_makes_one_graph():
    model, x = small_model()
    compiled = torch.compile(model, fullgraph=True)
    for batch in (x, x[:4]):
        assert_same_function(compiled(batch), model(batch), [*model.parameters()], tolerance=1e-5)


def test_tracers_see_all_that_a_layer_does():
    conv, x, edge_index, weight = hub_layer(200, (2, 5))
    dropping = torch.compile(lambda kept: conv(x, edge_index[:, kept]), fullgraph=True)
    for kept in (weight > 0.3, weight > 0.6):
        torch.testing.assert_close(dropping(kept), conv(x, edge_index[:, kept]))
    conv(x, edge_index, weight)  # The first call on a graph reads its node ids.
    traced = make_fx(lambda weight: conv(x, edge_index, weight))(weight)
    torch.testing.assert_close(traced(weight**2), conv(x, edge_index, weight**2))


def test_second_derivatives():
    model, x = small_model()
    twin, x = copy.deepcopy(model).double(), x.requires_grad_()
    outs = model(x), twin(x.double())
    slopes = [torch.autograd.grad(out.square().sum(), x, create_graph=True)[0] for out in outs]
    assert_same_function(*slopes, [x], tolerance=1e-5)


def test_modes_and_half_precision():
    model, x = small_model()
    with torch.inference_mode():  # First, so that this is where the Laplacian is prepared.
        expected = model(x.clone())
    model(x).sum().backward()
    assert torch.equal(model(x), expected)
    with torch.autocast("cuda", torch.bfloat16):
        mixed = model(x.bfloat16())
    mixed.sum().backward()
    for out in (mixed, model.half()(x.half())):
        torch.testing.assert_close(out.float(), expected.clone(), atol=0.03, rtol=0.03)


def test_the_command_trains_a_model_that_loads_on_the_cpu(tmp_path):
    main(["train", "digits", "--device", "cuda", "--out", str(tmp_path)])
    assert json.loads((tmp_path / "metrics.json").read_text())["test_accuracy"] >= 0.96
    assert all(tensor.is_cpu for tensor in ChebNet.load(tmp_path / "model.pt").parameters())


def test_a_machine_without_a_c_compiler_takes_the_portable_path(tmp_path):
    code = f"""
import os
os.environ.update(CC="{tmp_path}/absent", TRITON_CACHE_DIR="{tmp_path}")
import torch
from pyg_cheb_coarsen import FastChebConv
conv, x, edge_index = FastChebConv(2, 3, 3), torch.randn(2, 2), torch.tensor([[0], [1]])
expected = conv.double()(x.double().requires_grad_(), edge_index, torch.ones(1, requires_grad=True))
torch.testing.assert_close(conv.float().cuda()(x.cuda(), edge_index.cuda()).cpu(), expected.float())
"""
    run_python("-c", code)


def test_a_step_does_not_wait_for_the_device():
    model, x = small_model()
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
