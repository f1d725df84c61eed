"""Runs kernels on torch's own OpenMP threads.

A second thread pool would compete with torch's, which spins after each operation. numba's
``prange`` also ignores ``torch.set_num_threads`` and kills forked ``DataLoader`` workers.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .. import FIRST_PROCESS
from .jit import collector_paused, helper, kernel
from .simd import IS_X86

# Less work than this, counted in multiply-adds, is done before a second thread has started.
_WORK_PER_THREAD = 100_000
_FLUSH_DENORMALS = 0x8040  # The flush-to-zero and denormals-are-zero bits of x86's MXCSR.
_INT = ir.IntType(32)


class Worker(NamedTuple):
    """One thread's place in the team."""

    rank: int
    team_size: int
    barrier: int


_WORKER = types.NamedUniTuple(types.intp, 3, Worker)


def _find_openmp() -> tuple[int, ...]:
    """Addresses in the runtime that torch is linked to, or zeros if it has no such interface."""
    library = ctypes.CDLL(torch._C.__file__)
    names = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "GOMP_barrier")
    if not all(hasattr(library, name) for name in names):
        return (0,) * len(names)
    return tuple(ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names)


_OPENMP = _find_openmp()


def team_size(work: int) -> int:
    """How many threads to spend on ``work`` multiply-adds."""
    useful = work // _WORK_PER_THREAD
    # OpenMP's threads do not survive a fork.
    if useful < 2 or not _OPENMP[0] or os.getpid() != FIRST_PROCESS:
        return 1
    return min(torch.get_num_threads(), useful)


def _call_address(builder: Any, address: Any, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), args)


@contextlib.contextmanager
def _denormals_flushed(builder: Any) -> Iterator[None]:
    """High orders of a sparse signal decay into denormals, which many x86 CPUs are slow on."""
    if not IS_X86:
        yield
        return

    def access(name: str, slot: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [slot.type])
        name = f"llvm.x86.sse.{name}"
        builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [slot])

    saved = cgutils.alloca_once(builder, _INT)
    access("stmxcsr", saved)
    flushing = builder.or_(builder.load(saved), _INT(_FLUSH_DENORMALS))
    access("ldmxcsr", cgutils.alloca_once_value(builder, flushing))
    yield
    access("ldmxcsr", saved)


def _define_thread_main(context: Any, module: Any, arg_types: Any, job_type: Any) -> Any:
    """The C function that each thread runs: it unpacks the job and calls the job's body."""
    signature = ir.FunctionType(ir.VoidType(), [job_type.as_pointer()])
    main = ir.Function(module, signature, module.get_unique_name("thread_main"))
    main.linkage = "internal"
    builder = ir.IRBuilder(main.append_basic_block())
    body, openmp, threads, args = cgutils.unpack_tuple(builder, builder.load(main.args[0]), 4)
    _, get_rank, get_size, barrier = cgutils.unpack_tuple(builder, openmp)
    rank, size = (cgutils.alloca_once_value(builder, _INT(alone)) for alone in (0, 1))
    with builder.if_then(builder.icmp_signed(">", threads, threads.type(1))):
        builder.store(_call_address(builder, get_rank, _INT), rank)
        builder.store(_call_address(builder, get_size, _INT), size)
    place = [builder.sext(builder.load(slot), cgutils.intp_t) for slot in (rank, size)]
    worker = cgutils.pack_array(builder, [*place, barrier])

    body_types = types.void, (_WORKER, *arg_types)
    body = builder.inttoptr(body, context.call_conv.get_function_type(*body_types).as_pointer())
    values = [worker, *cgutils.unpack_tuple(builder, args, len(arg_types))]
    with _denormals_flushed(builder):
        context.call_conv.call_function(builder, body, *body_types, values)
    builder.ret_void()
    return main


@intrinsic
def _fork(_: Any, body: Any, openmp: Any, threads: Any, args: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        job = cgutils.make_anonymous_struct(builder, values)
        main = _define_thread_main(context, builder.module, args, job.type)
        job, count = cgutils.alloca_once_value(builder, job), builder.trunc(values[2], _INT)
        with builder.if_else(builder.icmp_signed(">", count, _INT(1))) as (team, alone):
            with team:
                start = builder.extract_value(values[1], 0)
                _call_address(builder, start, ir.VoidType(), main, job, count, _INT(0))
            with alone:
                builder.call(main, [job])

    return types.void(body, openmp, threads, args), codegen


@intrinsic
def _wait_at(_: Any, barrier: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _call_address(builder, values[0], ir.VoidType())

    return types.void(barrier), codegen


@helper
def wait_for_team(worker: Worker) -> None:
    if worker.team_size > 1:
        _wait_at(worker.barrier)


@helper
def share(worker: Worker, total: int) -> tuple[int, int]:
    """The worker's part of ``range(total)``. It is fixed, so that sums repeat bit for bit."""
    return total * worker.rank // worker.team_size, total * (worker.rank + 1) // worker.team_size


def _launch(body: int, openmp: Any, threads: int, args: Any) -> None:
    _fork(body, openmp, threads, args)


def _any_strides(value: Any) -> Any:
    """The type of ``value``, widened to fit later arrays of other strides."""
    kind = numba.typeof(value)
    return kind.copy(layout="A") if isinstance(kind, types.Array) and kind.ndim > 1 else kind


def parallel(body: Callable[..., None]) -> Callable[..., None]:
    """Turn ``body(worker, *args)`` into ``run(threads, *args)``, which calls it on every thread.

    The first argument is an array, and its dtype must determine the types of all the others.
    Arrays of one axis must be contiguous.
    """
    # With a copy of its own, processes that compile different kernels never write one cache file.
    launch = FunctionType(_launch.__code__, globals())
    launch.__qualname__ = f"launch_{body.__name__}"
    launcher = kernel(launch, _nrt=False)
    callee = kernel(body, _nrt=False, no_cpython_wrapper=True)
    entry_points: dict[np.dtype, Any] = {}

    def prepare(arg_types: list[Any]) -> Any:
        # The body is called by its address. Linked into the launcher, it would be compiled twice.
        compiled = callee.get_compile_result(types.void(_WORKER, *arg_types))
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        signature = types.uintp, numba.typeof(_OPENMP), types.intp, types.Tuple(arg_types)
        return functools.partial(launcher.compile(signature), address, _OPENMP)

    def run(threads: int, *args: Any) -> None:
        dtype = args[0].dtype
        if dtype not in entry_points:
            with collector_paused():
                entry_points[dtype] = prepare([_any_strides(arg) for arg in args])
        entry_points[dtype](threads, args)

    return run
