"""Lets one launch do phases that depend on each other. A launch costs more than a small phase.

Programs take their tasks in the order in which they start. So a task waits only for ones that are
already running, however few programs the GPU holds at once. ``counters`` starts as two zeros.
"""

import triton
import triton.language as tl


@triton.jit
def take_task(counters, tasks_per_phase):
    """The phase, and the task's number in it."""
    ticket = tl.atomic_add(counters, 1, sem="relaxed")
    return ticket // tasks_per_phase, ticket % tasks_per_phase


@triton.jit
def wait_for_tasks(counters, count):
    """Wait until ``count`` tasks are done, and see what they wrote."""
    while tl.atomic_add(counters + 1, 0, sem="acquire") < count:
        pass


@triton.jit
def finish_task(counters):
    tl.debug_barrier()  # One thread reports for all.
    tl.atomic_add(counters + 1, 1, sem="release")
