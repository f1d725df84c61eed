"""How kernels are compiled and cached."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import xxhash

# numba notices an edit to a kernel's own file, but not to the files of its helpers and constants.
_SOURCE_DIGEST = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls, and keep its machine code on disk."""
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
    return compiled


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes so many objects that Python would walk all of torch's again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call.

    It cannot allocate. In return, slicing an array costs no atomic reference count.
    """
    options |= {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A :func:`helper` whose vectors must stay in its caller's registers."""
    return helper(function, forceinline=True)
