"""Training steps beside the peers: the named workloads, random shapes, and growth with size."""

import math
import random
from functools import partial

import torch

from pyg_cheb_coarsen import ChebNet, GraclusCoarsen

from . import graphs, workloads
from .measure import median_times, peak_growth, print_header, print_row
from .peers import PEERS


def steps(options):
    print_header("Workload", "Layer", "ms", "Times ours", "Peak MB", "Times ours")
    for title in options.only or workloads.WORKLOADS:
        workload = workloads.WORKLOADS[title](options.root).to(options.device)
        workload.check_agreement()
        names = ("ours", *workload.peers)
        peaks = {n: peak_growth(partial(workload.make_step, n), options.device) for n in names}
        times = median_times({name: workload.make_step(name) for name in names}, seconds=3)
        for name in names:
            ratios = times[name] / times["ours"], peaks[name] / max(peaks["ours"], 0.1)
            print_row(title, name, times[name], ratios[0], peaks[name], ratios[1])


def _random_workload(rng):
    def draw(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    while True:  # The peers must fit in memory, and finish.
        nodes, batch, K = draw(100, 1e6), rng.choice([1, draw(1, 256), draw(1, 256)]), draw(2, 30)
        narrow, wide = draw(1, 300), draw(1, 300)
        if nodes * batch * (K * narrow + 2 * wide) < 8e7:
            break
    family = rng.choice([graphs.mesh, graphs.road, graphs.hubs])
    graph = family(nodes)
    title = f"{family.__name__}, N={graph.num_nodes:,}, B={batch}, {narrow}→{wide}, K={K}"
    if rng.random() < 0.25 and nodes * wide < 1e6:
        pool, hidden = rng.choice([None, (2,), (4,)]), rng.choice([(), (draw(8, 128),)])
        graph = GraclusCoarsen(2, compact=True)(graph) if pool else graph
        model = ChebNet(graph, narrow, 10, (wide,), K, pool, hidden)
        x, y = torch.randn(batch, graph.num_nodes, narrow), torch.randint(10, (batch,))
        title += f", ChebNet, pool {pool and pool[0]}, hidden {hidden[0] if hidden else None}"
        workload = workloads.Workload(model, [[x]], y)
    else:
        input_grad = rng.random() < 0.6
        title += ", input gradient" * input_grad
        workload = workloads.layer(graph, narrow, wide, K, (batch,), input_grad)
    if graph.num_edges * batch * narrow * K > 1e8:  # Stock takes seconds, and is never the fastest.
        workload.peers = tuple(name for name in PEERS if name != "stock")
    return title, workload


def sweep(options):
    print_header("Shape", "Step", "Ours, ms", "Fastest peer, ms", "Times ours")
    rows = []
    for seed in range(options.seed, options.seed + options.shapes):
        torch.manual_seed(seed)
        title, workload = _random_workload(random.Random(seed))
        workload.to(options.device).check_agreement()
        for train in (True, False):
            runs = {name: workload.make_step(name, train) for name in ("ours", *workload.peers)}
            times = median_times(runs, seconds=0.15)
            ours = times.pop("ours")
            best = min(times.values())
            kind = "training" if train else "inference"
            rows.append((f"{seed}: {title}", kind, ours, best, best / ours, times.get("stock")))
            print_row(*rows[-1][:5])
    rows.sort(key=lambda row: row[4])
    for title, is_large in (("over", True), ("at most", False)):
        if cases := [row for row in rows if (row[3] > 5) == is_large]:
            close, median = sum(row[4] < 2 for row in cases), cases[len(cases) // 2][4]
            print(f"\n{len(cases)} peers take {title} 5 ms; {close} are within 2x.")
            print(f"Median {median:.1f}x. The worst:")
            for row in cases[:5]:
                print_row(*row[:5])
    if over_stock := [row[5] / row[2] for row in rows if row[3] <= 5 and row[5]]:
        print(f"The smaller cases are at worst {min(over_stock):.1f}x stock.")


def tiny(options):
    print_header("Graph", "Layer", "Ours, ms", "Stock, ms", "Times ours")
    for K in (1, 2, 5):
        for title, count in (("the same", 1), ("new each call", 8)):
            parts = [workloads.layer(graphs.hubs(10), 4, 4, K) for _ in range(count)]
            workload = workloads.Workload(parts[0].model, [part.inputs[0] for part in parts])
            workload.to(options.device)
            times = median_times({name: workload.make_step(name) for name in ("ours", "stock")})
            ours, stock = times.values()
            print_row(f"10 nodes, {title}", f"4→4, K={K}", ours, stock, stock / ours)


def scaling(options):
    def mesh(nodes):
        return workloads.layer(graphs.mesh(nodes), 32, 32, K=5)

    print_header("Workload", "Size", "ms", "µs a unit", "Peak MB", "KB a unit")
    for title, make, sizes in (
        ("mesh, nodes", mesh, (1_000, 10_000, 100_000, 1_000_000)),
        ("news20, batch", partial(workloads.news20, options.root), (100, 1000)),
        ("mnist, batch", partial(workloads.mnist, options.root), (100, 1000)),
    ):
        for size in sizes:
            workload = make(size).to(options.device)
            ms = median_times({"ours": workload.make_step("ours")})["ours"]
            peak = peak_growth(partial(workload.make_step, "ours"), options.device)
            print_row(title, f"{size:,}", ms, 1000 * ms / size, peak, 1024 * peak / size)
