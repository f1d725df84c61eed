"""Ways for a kernel to bring memory into the cache before it is needed."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .buffers import CACHE_LINE
from .simd import REGISTER_BYTES, register_addresses

_INT = ir.IntType(32)


def _prefetch(builder: Any, pointer: Any, for_writing: bool) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    into_second_level, data = _INT(2), _INT(1)
    builder.call(function, [pointer, _INT(int(for_writing)), into_second_level, data])


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a cache line that will soon be read. Any address is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, builder.inttoptr(args[0], cgutils.voidptr_t), for_writing=False)

    return types.void(types.intp), codegen


def _vector_prefetcher(for_writing: bool) -> Any:
    @intrinsic
    def fetch(_: Any, like: Any, matrix: Any, row: Any, column: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
            addresses = register_addresses(context, builder, like, matrix, *args[1:])
            for address in addresses[:: CACHE_LINE // REGISTER_BYTES]:
                _prefetch(builder, builder.bitcast(address, cgutils.voidptr_t), for_writing)

        return types.void(like, matrix, types.intp, types.intp), codegen

    return fetch


# These ask for what `load` would read, and what `store` would write. The row need not exist.
prefetch_vector, claim_vector = _vector_prefetcher(False), _vector_prefetcher(True)


@intrinsic
def touch(_: Any, address: Any) -> Any:
    """Read a byte and forget it. Unlike a prefetch, a busy CPU cannot drop this."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.load_atomic(pointer, "monotonic", align=1)  # LLVM would remove a plain load.

    return types.void(types.intp), codegen
