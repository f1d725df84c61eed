"""What surrounds the steps: loading, processing and starting up."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

from pyg_cheb_coarsen import ChebNet, GraclusCoarsen, News20Graph, SignalLoader

from .measure import median_times, print_header, print_row, time_once

_START = """
import time, torch, torch_geometric
start = time.perf_counter()
from pyg_cheb_coarsen import FastChebConv
imported = time.perf_counter()
x = torch.ones(2, 2, requires_grad=True)
FastChebConv(2, 4, K=3)(x, torch.tensor([[0, 1], [1, 0]])).sum().backward()
print(imported - start, time.perf_counter() - start)
"""


def _epochs(dataset, device):
    model = ChebNet(dataset.graph, 1, dataset.num_classes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loader = SignalLoader(dataset, 100, shuffle=True)

    def epoch(batches):
        for batch in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(batch.x.to(device)), batch.y.to(device)).backward()
            optimizer.step()

    ready = list(loader)
    runs = {"loaded": lambda: epoch(loader), "bare": lambda: epoch(ready)}
    # The two differ by less than a shared machine's noise, so loading is timed by itself too.
    return median_times(runs | {"loading": lambda: sum(1 for _ in loader)}).values()


def _python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True)


def job(options):
    root = options.root / "news20"
    columns = "Through SignalLoader, ms", "Bare steps, ms", "Ratio", "Loading alone, % of bare"
    print_header("A news20 epoch", *columns)
    for transform in (None, GraclusCoarsen(2)):
        loaded, bare, loading = _epochs(News20Graph(root, transform=transform), options.device)
        print_row(f"transform={transform}", loaded, bare, loaded / bare, 100 * loading / bare)

    print_header("Task", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(root / "raw", Path(folder, "raw"))
        print_row("Processing 20NEWS", time_once(lambda: News20Graph(folder)))
        print_row("Opening it again", time_once(lambda: News20Graph(folder)))
        command = ["-m", "pyg_cheb_coarsen", "train", "news20", "--root", folder]
        command += ["--out", f"{folder}/run", "--device", str(options.device)]
        print_row("`train news20`", time_once(lambda: _python(*command)))
        for title in ("The first call ever, with compiling", "The first call of a later process"):
            output = _python("-c", _START, NUMBA_CACHE_DIR=f"{folder}/cache").stdout
            importing, total = map(float, output.split())
            print_row(title, total)
        print_row("Of that, importing the package after PyG", importing)
