"""Training steps that ours and each peer run on equal weights and inputs."""

import copy
import itertools
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid, TUDataset
from torch_geometric.loader import DataLoader

from pyg_cheb_coarsen import ChebNet, FastChebConv, GraclusCoarsen, MNISTGrid, News20Graph

from . import graphs
from .peers import PEERS, PeerNet


@dataclass
class Workload:
    model: torch.nn.Module
    inputs: list  # The arguments of each call, used in turn.
    labels: torch.Tensor | None = None
    peers: tuple = tuple(PEERS)

    def to(self, device):
        self.model.to(device)
        self.inputs = [
            [
                a if a is None else a.detach().to(device).requires_grad_(a.requires_grad)
                for a in call
            ]
            for call in self.inputs
        ]
        self.labels = None if self.labels is None else self.labels.to(device)
        return self

    def build(self, name):
        model = copy.deepcopy(self.model)
        if name == "ours":
            return model
        if isinstance(model, ChebNet):
            return PeerNet(model, PEERS[name]).to(self.inputs[0][0].device)
        peer = PEERS[name](model.in_channels, model.out_channels, len(model.lins))
        peer.load_state_dict(model.state_dict())
        return peer.to(self.inputs[0][0].device)

    def check_agreement(self):
        """Outputs and gradients, relative to their norm: a ReLU at its edge may flip.

        The peers run in float64 here. In float32, their sums over a large batch can be 2% off.
        """
        results = {}
        for name in ("ours", *self.peers):
            dtype = torch.float32 if name == "ours" else torch.float64
            model = self.build(name).to(dtype).eval()
            call = [
                a.to(dtype) if a is not None and a.is_floating_point() else a
                for a in self.inputs[0]
            ]
            out = model(*call)
            leaves = [t for t in (*call, *model.parameters()) if t is not None and t.requires_grad]
            grads = torch.autograd.grad(out.square().sum(), leaves)
            results[name] = out.detach(), torch.cat([grad.flatten() for grad in grads])
            for ours, theirs in zip(results["ours"], results[name], strict=True):
                error = (ours - theirs).norm() / theirs.norm()
                if not error < 2e-3:
                    raise AssertionError(f"{name} differs from ours by {error:.1e}")

    def make_step(self, name, train=True):
        """Forward, backward and fused Adam. A lone layer gets a ready output gradient."""
        model, calls = self.build(name).train(train), itertools.cycle(self.inputs)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)
        if self.labels is None:
            x = max((call[0] for call in self.inputs), key=torch.numel)
            grad = torch.randn(*x.shape[:-1], model.out_channels, device=x.device)

        def training_step():
            call = next(calls)
            optimizer.zero_grad()
            call[0].grad = None
            out = model(*call)
            if self.labels is None:
                out.backward(grad[: len(out)])
            else:
                F.cross_entropy(out, self.labels).backward()
            optimizer.step()

        return training_step if train else torch.no_grad()(lambda: model(*next(calls)))


def classifier(dataset, batch_size=100, **settings):
    batch = dataset.batch(range(batch_size))
    model = ChebNet(dataset.graph, 1, dataset.num_classes, **settings)
    return Workload(model, [[batch.x]], batch.y)


def layer(graph, in_channels, out_channels, K, batch=(), input_grad=True):
    x = torch.randn(*batch, graph.num_nodes, in_channels, requires_grad=input_grad)
    model = FastChebConv(in_channels, out_channels, K)
    return Workload(model, [[x, graph.edge_index, graph.edge_weight]])


def news20(root, batch_size=100):
    return classifier(News20Graph(root / "news20"), batch_size, conv_channels=(32,), K=5)


def mnist(root, batch_size=100):
    dataset = MNISTGrid(root / "mnist", train=False, pre_transform=GraclusCoarsen(4))
    settings = {"conv_channels": (32, 64), "pool_sizes": (4, 4), "hidden_channels": (512,)}
    return classifier(dataset, batch_size, K=25, dropout=0.5, **settings)


def news20_1k(root):
    dataset = News20Graph(root / "news20", num_words=1000)
    return classifier(dataset, conv_channels=(5,), K=15, hidden_channels=(100,))


def mesh(root):
    return layer(graphs.mesh(500 * 500), 32, 32, K=5)


def proteins(root):
    loader = DataLoader(TUDataset(root, "PROTEINS_full"), 128, shuffle=True, drop_last=True)
    calls = [[torch.randn(b.num_nodes, 64, requires_grad=True), b.edge_index] for b in loader]
    return Workload(FastChebConv(64, 64, K=5), calls)


def cora(root):
    data = Planetoid(root, "Cora")[0]
    return Workload(FastChebConv(1433, 16, K=3), [[data.x, data.edge_index]])


def learned(root):
    """A cached Laplacian would pass no gradient to the weights, so only stock can take part."""
    graph = graphs.road(20_000)
    graph.edge_weight.requires_grad_()
    return replace(layer(graph, 32, 32, K=4), peers=("stock",))


WORKLOADS = {
    "news20": news20,
    "mnist": mnist,
    "news20-1k": news20_1k,
    "mesh": mesh,
    "proteins": proteins,
    "cora": cora,
    "learned": learned,
}
