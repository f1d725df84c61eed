"""The left factor of a dense product, which is read one number at a time and so can lie anyhow."""

from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic, overload

from .buffers import Array
from .memory import address


class Scattered(NamedTuple):
    """A matrix with the item ``[i, j]`` at the address ``start + rows[i] + columns[j]``.

    It shows the orders and channels of some planes as one axis, without a copy.
    """

    start: int
    rows: Array
    columns: Array


def row_address(matrix: Array | Scattered, row: Any) -> int:
    raise TypeError("Only a kernel can call this.")


def column_offset(matrix: Array | Scattered, column: int) -> int:
    raise TypeError("Only a kernel can call this.")


@overload(row_address, jit_options={"_nrt": False}, strict=False)
def _(matrix: Any, row: Any) -> Any:
    if isinstance(matrix, types.Array):
        return lambda matrix, row: address(matrix) + types.intp(row) * matrix.strides[0]
    return lambda matrix, row: matrix.start + matrix.rows[row]


@overload(column_offset, jit_options={"_nrt": False}, strict=False)
def _(matrix: Any, column: Any) -> Any:
    if isinstance(matrix, types.Array):
        return lambda matrix, column: column * matrix.strides[1]
    return lambda matrix, column: matrix.columns[column]


@intrinsic
def read(_: Any, like: Any, address: Any, offset: Any) -> Any:
    """The number of ``like``'s dtype that lies ``offset`` bytes after ``address``."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.gep(
            builder.inttoptr(args[1], context.get_value_type(types.voidptr)), [args[2]]
        )
        return builder.load(builder.bitcast(place, context.get_value_type(like.dtype).as_pointer()))

    return like.dtype(like, types.intp, types.intp), codegen
