"""Timing, peak memory and tables."""

import contextlib
import ctypes
import gc
import re
import statistics
import sys
import time
from pathlib import Path

import torch

from pyg_cheb_coarsen.kernels.cpu.buffers import release_idle


def synchronize():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def time_once(function):
    synchronize()
    start = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start


def median_times(functions, seconds=1.5, rounds=3):
    """Each function's median time in ms. They take turns, so that a slow spell hits them all."""
    times = {name: [] for name in functions}
    for function in functions.values():
        function()
    for _ in range(rounds):
        for name, function in functions.items():
            deadline = time.perf_counter() + seconds / rounds
            times[name].append(time_once(function))
            while time.perf_counter() < deadline:
                times[name].append(time_once(function))
    return {name: 1000 * statistics.median(values) for name, values in times.items()}


def _status_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_growth(make_step, device):
    """The MB that two steps of a new model add to the peak, optimiser state and caches included."""
    step = make_step()
    gc.collect()
    release_idle()  # Or ours would be given memory that is not counted.
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(), step()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    if sys.platform != "linux":
        return float("nan")
    with contextlib.suppress(AttributeError):  # Only glibc holds on to freed memory this way.
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = _status_mb("VmRSS")
    step(), step()
    return _status_mb("VmHWM") - before


def print_header(*columns):
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    def show(cell):
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.1f}" if cell >= 10 else f"{cell:.2f}"

    print(f"| {' | '.join(map(show, cells))} |", flush=True)
