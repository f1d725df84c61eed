"""Inputs and plain references that several test files use."""

import io
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import FastChebConv


def untidy_graph(seed, max_nodes=24):
    """Directed, with loops, duplicates, zero weights and isolated nodes; sometimes 0 or 1 nodes."""
    rng = np.random.default_rng(seed)
    nodes = seed % 10 if seed % 10 < 2 else int(rng.integers(2, max_nodes))
    edges = nodes if seed % 4 == 0 else int(rng.integers(0, 3 * nodes + 1))
    return Data(
        x=torch.tensor(rng.normal(size=(nodes, 3))),
        edge_index=torch.tensor(rng.integers(0, max(nodes, 1), (2, edges))),
        edge_weight=torch.tensor(rng.integers(0, 5, edges) / 2),  # Their sums are exact.
        num_nodes=nodes,
    )


def undirected(pairs, weights=None, num_nodes=None, **attributes):
    edge_index = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
    return Data(
        edge_index=torch.cat([edge_index, edge_index.flip(0)], dim=1),
        edge_weight=None if weights is None else torch.tensor(weights * 2, dtype=torch.float),
        num_nodes=num_nodes or int(edge_index.max()) + 1,
        **attributes,
    )


def path(num_nodes, **attributes):
    return undirected([(i, i + 1) for i in range(num_nodes - 1)], None, num_nodes, **attributes)


def dense_adjacency(graph):
    weight = graph.edge_weight
    weight = torch.ones(graph.num_edges) if weight is None else weight
    dense = torch.zeros(graph.num_nodes, graph.num_nodes, dtype=torch.double)
    return dense.index_put_(tuple(graph.edge_index), weight.double(), accumulate=True)


def dense_laplacian(graph):
    """The "sym" Laplacian of an undirected graph without loops."""
    adjacency = dense_adjacency(graph)
    factor = adjacency.sum(1).rsqrt().nan_to_num(posinf=0)
    return torch.eye(len(factor)) - factor[:, None] * adjacency * factor


NETS = {
    "fused": {"conv_channels": (6,), "K": 3},
    "pooled": {"conv_channels": (3, 2), "K": 3, "pool_sizes": (2, 2), "hidden_channels": (4,)},
}
nets = pytest.mark.parametrize("settings", NETS.values(), ids=NETS)


def pair(*args, dtype=torch.double, **kwargs):
    stock, fast = ChebConv(*args, **kwargs).to(dtype), FastChebConv(*args, **kwargs).to(dtype)
    if stock.bias is not None:
        torch.nn.init.normal_(stock.bias)
    fast.load_state_dict(stock.state_dict())
    return fast, stock


def leaf(*shape):
    return torch.randn(shape, dtype=torch.double, requires_grad=True)


def assert_same_function(first, second, leaves, other_leaves=None, tolerance=1e-9):
    """Two outputs are equal, and so are their gradients, relative to each one's largest entry."""
    grad = torch.randn_like(first)
    ours = torch.autograd.grad(first, leaves, grad, materialize_grads=True)
    theirs = torch.autograd.grad(second, other_leaves or leaves, grad, materialize_grads=True)
    for one, other in zip((first, *ours), (second, *theirs), strict=True):
        scale = float(other.detach().abs().max()) if other.numel() else 0
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * max(scale, 1))


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stderr
    return result


TOPICS = {
    "rec.autos": [
        "engine",
        "wheel",
        "brake",
        "clutch",
        "driver",
        "highway",
        "sedan",
        "tyre",
        "gearbox",
        "petrol",
    ],
    "sci.space": [
        "orbit",
        "rocket",
        "planet",
        "launch",
        "shuttle",
        "lunar",
        "comet",
        "galaxy",
        "probe",
        "nebula",
    ],
}


def corpus(per_topic, seed=0):
    rng = np.random.default_rng(seed)
    shared = ["people", "think", "thing", "question", "answer", "world"]
    labels = [topic for topic in TOPICS for _ in range(per_topic)]
    return [" ".join(rng.choice(TOPICS[topic] + shared, 30)) for topic in labels], labels


def news_archive(seed=0, reverse=False):
    """The bytes of a small archive in the layout of 20news-bydate.tar.gz."""
    members = []
    for split, count in (("train", 30), ("test", 10)):
        for number, (text, topic) in enumerate(zip(*corpus(count, seed + count), strict=True)):
            post = f"From: header\n\n> quoted\n{text} caf\xe9\n--\nsignature\n".encode("latin-1")
            members.append((f"20news-bydate-{split}/{topic}/{number}", post))
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        folder = tarfile.TarInfo("20news-bydate-train/rec.autos")
        folder.type = tarfile.DIRTYPE
        archive.addfile(folder)
        for name, post in members[::-1] if reverse else members:
            info = tarfile.TarInfo(name)
            info.size = len(post)
            archive.addfile(info, io.BytesIO(post))
    return buffer.getvalue()
