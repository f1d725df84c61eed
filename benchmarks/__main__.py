"""Runs ours and the peers in turn: ``python -m benchmarks [SUITE ...]``."""

import argparse
import warnings
from pathlib import Path

import torch

from .coarsening import coarsening
from .filters import filters
from .job import job
from .modes import modes
from .padding import padding
from .steps import scaling, steps, sweep, tiny
from .workloads import WORKLOADS

SUITES = {
    suite.__name__: suite
    for suite in (steps, sweep, tiny, modes, scaling, job, coarsening, padding, filters)
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
parser.add_argument("--root", type=Path, default=Path("data"), help="where datasets are kept")
parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
parser.add_argument("--only", nargs="+", choices=WORKLOADS, help="the workloads of 'steps'")
parser.add_argument("--shapes", type=int, default=60, help="the number of shapes in 'sweep'")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads")
for name in options.suites or ["steps"]:
    torch.manual_seed(options.seed)
    SUITES[name](options)
