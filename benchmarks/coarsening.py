"""The transform beside torch-cluster, and the pool beside PyG's."""

import itertools

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import max_pool
from torch_geometric.nn.pool.consecutive import consecutive_cluster
from torch_geometric.nn.pool.pool import pool_edge

from pyg_cheb_coarsen import GraclusCoarsen, MNISTGrid, News20Graph, PermutedMaxPool

from . import graphs
from .measure import median_times, print_header, print_row

try:
    from torch_cluster import graclus_cluster
except ImportError:
    graclus_cluster = None


def _peer_coarsening(graph, levels):
    edge_index, weight, nodes = graph.edge_index, graph.edge_weight, graph.num_nodes
    weight = torch.ones(graph.num_edges) if weight is None else weight
    for _ in range(levels):
        cluster, representatives = consecutive_cluster(graclus_cluster(*edge_index, weight, nodes))
        edge_index, weight = pool_edge(cluster, edge_index, weight)
        nodes = len(representatives)


def _transform(root):
    print_header("Four levels of", "Ours, ms", "torch-cluster, ms", "Times ours")
    for title, make, compact, has_peer in (
        ("the word graph", lambda: News20Graph(root / "news20").graph, False, True),
        ("a mesh of 1,000,000", lambda: graphs.mesh(10**6), False, True),
        ("a mesh of 10,000,000", lambda: graphs.mesh(10**7), False, False),
        ("a star of 10,000, compact", lambda: graphs.star(10**4), True, False),
        ("a star of 100,000, compact", lambda: graphs.star(10**5), True, False),
    ):
        graph = make()
        # A new transform each time, so that nothing is remembered.
        runs = {"ours": lambda g=graph, c=compact: GraclusCoarsen(4, compact=c)(g)}
        if graclus_cluster and has_peer:
            runs["peer"] = lambda g=graph: _peer_coarsening(g, 4)
        times = median_times(runs)
        peer = (times["peer"], times["peer"] / times["ours"]) if "peer" in times else ("", "")
        print_row(title, times["ours"], *peer)
    proteins, transform = list(TUDataset(root, "PROTEINS_full")), GraclusCoarsen(4)
    times = median_times({"ours": lambda: [transform(graph) for graph in proteins]})
    print_row("all 1,113 graphs of PROTEINS", times["ours"], "", "")


def _pool_steps(batches, channels, signals):
    """Both pools on the same clusters of real nodes. PyG's takes signals as more channels."""
    pool, ours, theirs = PermutedMaxPool(4), [], []
    for graph in batches:
        x, real = torch.randn(*signals, graph.num_nodes, channels), graph.real_mask
        flat = x.transpose(0, -2).flatten(1)[real]
        edges = {
            "edge_index": (real.cumsum(0) - 1)[graph.edge_index],
            "edge_attr": graph.edge_weight,
        }
        batch = None if graph.batch is None else graph.batch[real]
        peer = Data(x=flat.requires_grad_(), batch=batch, **edges)
        cluster = real.nonzero().view(-1) >> 2
        out, coarse = pool(x, graph)
        expected = max_pool(cluster, peer).x
        assert torch.equal(out.transpose(0, -2).flatten(1)[coarse.real_mask], expected)
        ours.append((x.requires_grad_(), graph, torch.randn_like(out)))
        theirs.append((cluster, peer, torch.randn_like(expected)))
    ours, theirs = itertools.cycle(ours), itertools.cycle(theirs)

    def our_step():
        x, graph, grad = next(ours)
        torch.autograd.grad(pool(x, graph)[0], x, grad)

    def their_step():
        cluster, peer, grad = next(theirs)
        torch.autograd.grad(max_pool(cluster, peer).x, peer.x, grad)

    return {"ours": our_step, "peer": their_step}


def _pool(root):
    coarsen = GraclusCoarsen(2)
    proteins = [coarsen(graph) for graph in TUDataset(root, "PROTEINS_full").shuffle()]
    batches = [Batch.from_data_list(proteins[start : start + 128]) for start in range(0, 1024, 128)]
    print_header("Max pool by 4 of", "Ours, ms", "PyG's max_pool, ms", "Times ours")
    for title, *settings in (
        ("100 MNIST signals, 32 channels", [coarsen(MNISTGrid(root / "mnist").graph)], 32, [100]),
        ("a mesh of 250,000, 32 channels", [coarsen(graphs.mesh(250_000))], 32, []),
        ("128 new PROTEINS graphs, 64 channels", batches, 64, []),
    ):
        ours, peer = median_times(_pool_steps(*settings)).values()
        print_row(title, ours, peer, peer / ours)


def coarsening(options):
    _transform(options.root)
    _pool(options.root)
