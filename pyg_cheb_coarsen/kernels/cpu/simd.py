"""Explicit vectors for numba, as wide as the registers of the CPU that it compiles for.

A vector is one or more registers. ``zeros(array, nbytes)`` makes one, and the other operations
take their type from the vector that they are given, so one loop serves every width and dtype.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _FEATURE_LIST.split(",")
IS_X86 = _TRIPLE.startswith("x86_64")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTER_COUNT = 16 if IS_X86 and "+avx512f" not in _FEATURES else 32

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, nbytes: int) -> None:
        self.dtype = dtype
        self.itemsize = dtype.bitwidth // 8
        self.lanes = max(min(nbytes, REGISTER_BYTES) // self.itemsize, 1)
        self.registers = max(nbytes // REGISTER_BYTES, 1)
        self.register = ir.VectorType(
            ir.FloatType() if self.itemsize == 4 else ir.DoubleType(), self.lanes
        )
        self.storage = ir.ArrayType(self.register, self.registers)
        super().__init__(f"Vector({dtype}, {self.registers}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.storage)


def _call(builder: Any, name: str, vector: Vector, result: Any, *args: Any) -> Any:
    name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}" + ".p0" * ("masked" in name)
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.VectorType(value.type, lanes)(None)
    first = builder.insert_element(blank, value, _INT(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT, lanes)(None))


def register_addresses(
    context: Any, builder: Any, vector: Vector, matrix_type: Any, matrix: Any, row: Any, column: Any
) -> list[Any]:
    """Where each register of ``vector`` lies, if it starts at ``matrix[row, column]``."""
    matrix = context.make_array(matrix_type)(context, builder, matrix)
    offset = builder.mul(row, builder.extract_value(matrix.strides, 0))
    row_start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    start = builder.gep(builder.bitcast(row_start, matrix.data.type), [column])
    start = builder.bitcast(start, vector.register.as_pointer())
    return [builder.gep(start, [_INT(i)]) for i in range(vector.registers)]


def _addresses_within(builder: Any, vector: Vector, addresses: list[Any], count: Any) -> list[Any]:
    """The last of several registers moves back to end with the row, which spares it a mask."""
    *leading, last = addresses
    excess = builder.sub(count, count.type(vector.registers * vector.lanes))
    shift = builder.select(builder.icmp_signed("<", excess, count.type(0)), excess, count.type(0))
    items = builder.bitcast(last, vector.register.element.as_pointer())
    return [*leading, builder.bitcast(builder.gep(items, [shift]), last.type)]


def _access_register(
    builder: Any, vector: Vector, count: Any, whole: Callable[[], Any], part: Callable[[Any], Any]
) -> None:
    """Emit ``whole()``, and the slower ``part(lanes)`` for a row that ends inside the register."""
    is_whole = builder.icmp_signed(">=", count, count.type(vector.lanes))
    with builder.if_else(is_whole) as (fits, ends):
        with fits:
            whole()
        with ends:
            part(builder.trunc(count, _INT))


def _mask(builder: Any, vector: Vector, count: Any) -> Any:
    lane = ir.VectorType(_INT, vector.lanes)(list(range(vector.lanes)))
    return builder.icmp_signed("<", lane, _splat(builder, count, vector.lanes))


def _load_first(builder: Any, vector: Vector, address: Any, count: Any) -> Any:
    operands = address, _INT(vector.itemsize), _mask(builder, vector, count), vector.register(None)
    return _call(builder, "masked.load", vector, vector.register, *operands)


def _load_register(builder: Any, vector: Vector, address: Any, count: Any) -> Any:
    slot = cgutils.alloca_once(builder, vector.register)
    _access_register(
        builder,
        vector,
        count,
        lambda: builder.store(builder.load(address, align=vector.itemsize), slot),
        lambda left: builder.store(_load_first(builder, vector, address, left), slot),
    )
    return builder.load(slot)


def _store_first(builder: Any, vector: Vector, register: Any, address: Any, count: Any) -> None:
    """Store ``count`` lanes. Only AVX-512 has a masked store that is quick on every maker's CPU."""
    if REGISTER_BYTES == 64:
        operands = register, address, _INT(vector.itemsize), _mask(builder, vector, count)
        _call(builder, "masked.store", vector, ir.VoidType(), *operands)
        return
    while half := register.type.count // 2:  # One piece for each bit of `count`.
        parts = (ir.VectorType(_INT, half)(list(range(i, i + half))) for i in (0, half))
        low, high = (builder.shuffle_vector(register, register, part) for part in parts)
        address = builder.bitcast(address, low.type.as_pointer())
        is_stored = builder.trunc(builder.udiv(count, _INT(half)), cgutils.bool_t)
        with builder.if_then(is_stored):
            builder.store(low, address, align=vector.itemsize)
        register = builder.select(is_stored, high, low)
        address = builder.gep(address, [builder.zext(is_stored, _INT)])


def _store_register(builder: Any, vector: Vector, register: Any, address: Any, count: Any) -> None:
    _access_register(
        builder,
        vector,
        count,
        lambda: builder.store(register, address, align=vector.itemsize),
        lambda left: _store_first(builder, vector, register, address, left),
    )


def _lanewise(vector: Vector, operation: Callable[..., Any], *operands: Any) -> Any:
    """An intrinsic that applies ``operation`` to each register. Shorter operands repeat."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def register(value: Any, kind: Any, index: int) -> Any:
            if isinstance(kind, Vector):
                return builder.extract_value(value, index % kind.registers)
            return _splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)

        pairs = list(zip(args, signature.args, strict=True))
        results = [
            operation(builder, *(register(value, kind, index) for value, kind in pairs))
            for index in range(vector.registers)
        ]
        return cgutils.pack_array(builder, results)

    return vector(*operands), codegen


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, nbytes: Any) -> Any:
    """A vector of ``array``'s dtype. ``nbytes`` is a constant."""
    vector = Vector(array.dtype, nbytes.literal_value)
    return vector(array, nbytes), lambda *_: vector.storage(None)


@intrinsic
def length(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda *_: cgutils.intp_t(vector.lanes * vector.registers)


@intrinsic
def size_in_bytes(_: Any, vector: Any) -> Any:
    nbytes = vector.itemsize * vector.lanes * vector.registers
    return types.intp(vector), lambda *_: cgutils.intp_t(nbytes)


@intrinsic
def load(_: Any, like: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """``matrix[row, column:column + count]``, whose items are adjacent.

    ``count`` must reach into the last register. What exceeds the vector's length is ignored.
    A single register is filled up with zeros. Of several, the last overlaps the one before it.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = register_addresses(context, builder, like, matrix, *args[1:4])
        if like.registers == 1:
            registers = [_load_register(builder, like, addresses[0], args[4])]
        else:
            addresses = _addresses_within(builder, like, addresses, args[4])
            registers = [builder.load(address, align=like.itemsize) for address in addresses]
        return cgutils.pack_array(builder, registers)

    return like(like, matrix, types.intp, types.intp, types.intp), codegen


@intrinsic
def load_rows(_: Any, like: Any, matrix: Any, column: Any, count: Any) -> Any:
    """A register from each of the first rows, at ``column``. Past the end, the last row repeats."""
    single = Vector(like.dtype, REGISTER_BYTES)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = builder.extract_value(context.make_array(matrix)(context, builder, args[1]).shape, 0)
        last, registers = builder.sub(rows, rows.type(1)), []
        for index in map(rows.type, range(like.registers)):
            row = builder.select(builder.icmp_signed("<", index, last), index, last)
            address = register_addresses(context, builder, single, matrix, args[1], row, args[2])[0]
            registers.append(_load_register(builder, single, address, args[3]))
        return cgutils.pack_array(builder, registers)

    return like(like, matrix, types.intp, types.intp), codegen


@intrinsic
def lane_sums(_: Any, vector: Any) -> Any:
    """One short register with the total of each register. Their number is a power of 2."""
    totals = Vector(vector.dtype, vector.registers * vector.itemsize)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pick(first: Any, second: Any, lanes: range) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(lanes))([*lanes]))

        def add_neighbors(first: Any, second: Any, lanes: int) -> Any:
            return builder.fadd(*(pick(first, second, range(start, lanes, 2)) for start in (0, 1)))

        parts = cgutils.unpack_tuple(builder, args[0], vector.registers)
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [add_neighbors(*pair, 2 * vector.lanes) for pair in pairs]
        while parts[0].type.count > totals.lanes:
            parts = [add_neighbors(parts[0], parts[0], parts[0].type.count)]
        return cgutils.pack_array(builder, parts)

    return totals(vector), codegen


@intrinsic
def store(_: Any, vector: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """The reverse of :func:`load`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = register_addresses(context, builder, vector, matrix, *args[1:4])
        registers = cgutils.unpack_tuple(builder, args[0], vector.registers)
        if vector.registers == 1:
            _store_register(builder, vector, registers[0], addresses[0], args[4])
            return
        addresses = _addresses_within(builder, vector, addresses, args[4])
        for register, address in zip(registers, addresses, strict=True):
            builder.store(register, address, align=vector.itemsize)

    return types.void(vector, matrix, types.intp, types.intp, types.intp), codegen


@intrinsic
def transpose_tile(_: Any, target: Any, source: Any, row: Any, column: Any) -> Any:
    """Mirror the square at ``source[row, column]``, a register wide, to ``target[column, row]``."""
    vector = Vector(source.dtype, REGISTER_BYTES)
    side, align = vector.lanes, vector.itemsize

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows(kind: Any, matrix: Any, top: Any, left: Any) -> list[Any]:
            places = (builder.add(top, top.type(index)) for index in range(side))
            return [
                register_addresses(context, builder, vector, kind, matrix, i, left)[0]
                for i in places
            ]

        lines = [builder.load(line, align=align) for line in rows(source, *args[1:])]
        zipped = [lane + offset for lane in range(side) for offset in (0, side)]
        halves = [ir.VectorType(_INT, side)(half) for half in (zipped[:side], zipped[side:])]
        for _ in range(side.bit_length() - 1):  # So many perfect shuffles swap rows and columns.
            pairs = zip(lines, lines[side // 2 :], strict=False)
            lines = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        for line, place in zip(lines, rows(target, args[0], args[3], args[2]), strict=True):
            builder.store(line, place, align=align)

    return types.void(target, source, types.intp, types.intp), codegen


@intrinsic
def fma(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """``factor * vector + addend``."""

    def operation(builder: Any, *registers: Any) -> Any:
        return _call(builder, "fmuladd", vector, vector.register, *registers)

    return _lanewise(vector, operation, factor, vector, addend)


@intrinsic
def where_above(_: Any, vector: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """``then`` where ``vector`` exceeds ``bound`` or is NaN, so that NaN spreads as in torch."""

    def operation(builder: Any, value: Any, limit: Any, *choices: Any) -> Any:
        above = builder.fcmp_ordered(">", value, limit)
        is_nan = builder.fcmp_unordered("uno", value, value)
        return builder.select(builder.or_(above, is_nan), *choices)

    return _lanewise(vector, operation, vector, bound, then, otherwise)


@intrinsic
def where_positive(_: Any, gate: Any, vector: Any) -> Any:
    """``vector`` where ``gate`` is positive or NaN, and else 0. Given one vector twice, a ReLU."""

    def operation(builder: Any, test: Any, value: Any) -> Any:
        zero = vector.register(None)
        return builder.select(builder.fcmp_unordered(">", test, zero), value, zero)

    return _lanewise(vector, operation, gate, vector)


@intrinsic
def where_equal(_: Any, vector: Any, other: Any, then: Any, otherwise: Any) -> Any:
    def operation(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", left, right), *choices)

    return _lanewise(vector, operation, vector, other, then, otherwise)


@intrinsic
def nonzero_lanes(_: Any, vector: Any) -> Any:
    """One bit for each lane of a single register, set unless the lane is 0."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register = builder.extract_value(args[0], 0)
        flags = builder.fcmp_unordered("!=", register, vector.register(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector), codegen


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stops LLVM from unrolling the loop around it. On short loops the set-up costs more."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent",))

    return types.void(), codegen
