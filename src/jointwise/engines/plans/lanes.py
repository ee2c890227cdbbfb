"""Vector operations for the kernels, as Numba intrinsics.

A slot holds one value for each example of a tile: 64 bytes, so 16 float32 or 8 float64. The operations are written
on LLVM's portable vectors, which it splits to fit the processor. Nothing here uses fast-math, so -inf and NaN are safe.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .plan import SLOT_BYTES

_PIECE_BYTES = 16  # the widest shuffle that every processor does cheaply
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _LaneVector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Slot({dtype})")


def _vector_type(dtype: Any) -> Any:
    return ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), SLOT_BYTES * 8 // dtype.bitwidth)


register_model(_LaneVector)(lambda manager, slot: models.PrimitiveModel(manager, slot, _vector_type(slot.dtype)))


class _Emitter:
    """Emits the instructions of one intrinsic call."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self._types, self._arguments = context, builder, signature.args, arguments
        self.dtype = next((kind.dtype for kind in signature.args if hasattr(kind, "dtype")), types.float64)
        self.vector = _vector_type(self.dtype)
        self.bits = ir.VectorType(ir.IntType(self.dtype.bitwidth), self.vector.count)
        self.fraction_bits = 23 if self.dtype.bitwidth == 32 else 52

    def operand(self, at: int) -> Any:
        """An argument as a vector; a scalar is repeated."""
        if isinstance(self._types[at], _LaneVector):
            return self._arguments[at]
        first = self.builder.insert_element(self.vector(ir.Undefined), self.scalar(at), _I32(0))
        return self.shuffle(first, first, [0] * self.vector.count)

    def scalar(self, at: int) -> Any:
        return self.context.cast(self.builder, self._arguments[at], self._types[at], self.dtype)

    def integer(self, at: int) -> Any:
        return self.context.cast(self.builder, self._arguments[at], self._types[at], types.int64)

    def data(self, at: int) -> Any:
        return self.context.make_array(self._types[at])(self.context, self.builder, self._arguments[at]).data

    def slot(self, array: int, number: Any) -> Any:
        return self.builder.gep(self.builder.bitcast(self.data(array), self.vector.as_pointer()), [number])

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(_I32, len(picks))(picks))

    def number(self, value: float) -> Any:
        return self.vector([float(value)] * self.vector.count)

    def whole(self, value: int) -> Any:
        return self.bits([value] * self.vector.count)

    def where_greater(self, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", left, right), then, otherwise)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        name = f"llvm.fmuladd.v{self.vector.count}f{self.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(self.vector, [self.vector] * 3), name
        )
        return self.builder.call(function, [left, right, addend])

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total = self.number(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, x, self.number(coefficient))
        return total


def _typed(result: Any, arguments: tuple[Any, ...], emit: Callable[[_Emitter], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitted = emit(_Emitter(context, builder, signature, values))
        return context.get_dummy_value() if result is types.void else emitted

    return result(*arguments), generate


def _binary(emit: Callable[[_Emitter, Any, Any], Any]) -> Any:
    """An operation on a slot and either another slot or a scalar."""
    return intrinsic(lambda _, a, b: _typed(a, (a, b), lambda e: emit(e, e.operand(0), e.operand(1))))


add = _binary(lambda e, a, b: e.builder.fadd(a, b))
subtract = _binary(lambda e, a, b: e.builder.fsub(a, b))
multiply = _binary(lambda e, a, b: e.builder.fmul(a, b))
divide = _binary(lambda e, a, b: e.builder.fdiv(a, b))
maximum = _binary(lambda e, a, b: e.where_greater(a, b, a, b))
minimum = _binary(lambda e, a, b: e.where_greater(b, a, a, b))
# where_greater(a, b, c, d) is c where a > b, and d elsewhere.
where_greater = intrinsic(
    lambda _, a, b, c, d: _typed(a, (a, b, c, d), lambda e: e.where_greater(*map(e.operand, range(4))))
)
lanes_of = intrinsic(lambda _, work: _typed(types.int64, (work,), lambda e: _I64(e.vector.count)))
repeat = intrinsic(lambda _, work, value: _typed(_LaneVector(work.dtype), (work, value), lambda e: e.operand(1)))
load = intrinsic(
    lambda _, work, slot: _typed(
        _LaneVector(work.dtype), (work, slot), lambda e: e.builder.load(e.slot(0, e.integer(1)), align=4)
    )
)
store = intrinsic(
    lambda _, work, slot, value: _typed(
        types.void, (work, slot, value), lambda e: e.builder.store(e.operand(2), e.slot(0, e.integer(1)), align=4)
    )
)
# An element of a flat array, without the test for a negative index that Numba would add.
element = intrinsic(
    lambda _, array, at: _typed(
        array.dtype, (array, at), lambda e: e.builder.load(e.builder.gep(e.data(0), [e.integer(1)]))
    )
)
# The same, to store an element.
put = intrinsic(lambda _, array, at, value: _typed(types.void, (array, at, value), _put))
# The value at an address, read as the workspace's float type.
peek = intrinsic(
    lambda _, work, address: _typed(
        work.dtype,
        (work, address),
        lambda e: e.builder.load(e.builder.inttoptr(e.integer(1), e.vector.element.as_pointer()), align=1),
    )
)
# array_at(pointer(address), shape, dtype) views memory that someone else keeps alive.
array_at = carray
pointer = intrinsic(
    lambda _, address: _typed(types.voidptr, (address,), lambda e: e.builder.inttoptr(e.integer(0), cgutils.voidptr_t))
)


def _put(e: _Emitter) -> None:
    e.builder.store(e.scalar(2), e.builder.gep(e.data(0), [e.integer(1)]))


def _prefetch(e: _Emitter) -> None:
    byte = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [byte, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(e.builder.module, kind, "llvm.prefetch.p0")
    e.builder.call(function, [e.builder.inttoptr(e.integer(0), byte), _I32(0), _I32(2), _I32(1)])


def _log(e: _Emitter) -> Any:
    """ln x for positive normal x, from x = 2^k m with m near 1 and the series of 2 atanh((m - 1) / (m + 1))."""
    b = e.builder
    bits = b.bitcast(e.operand(0), e.bits)
    power = b.ashr(b.sub(bits, b.bitcast(e.number(math.sqrt(0.5)), e.bits)), e.whole(e.fraction_bits))
    m = b.bitcast(b.sub(bits, b.shl(power, e.whole(e.fraction_bits))), e.vector)
    s = b.fdiv(b.fsub(m, e.number(1)), b.fadd(m, e.number(1)))
    series = e.polynomial(b.fmul(s, s), [2 / (2 * n + 1) for n in range(4 if e.dtype.bitwidth == 32 else 10)])
    narrow = b.trunc(power, ir.VectorType(_I32, e.vector.count))
    return e.multiply_add(b.sitofp(narrow, e.vector), e.number(math.log(2)), b.fmul(s, series))


def _exp(e: _Emitter) -> Any:
    """e^x for x <= 0, as 2^k e^r. Results under e^-80 come out as that, which no sum with 1 can tell."""
    b = e.builder
    x = e.where_greater(e.operand(0), e.number(-80), e.operand(0), e.number(-80))
    rounder = e.number(1.5 * 2**e.fraction_bits)  # adding it leaves the nearest integer in the low bits
    rounded = e.multiply_add(x, e.number(1 / math.log(2)), rounder)
    rest = e.multiply_add(b.fsub(rounded, rounder), e.number(-math.log(2)), x)
    series = e.polynomial(rest, [1 / math.factorial(n) for n in range(7 if e.dtype.bitwidth == 32 else 13)])
    power = b.shl(b.bitcast(rounded, e.bits), e.whole(e.fraction_bits))
    return b.bitcast(b.add(b.bitcast(series, e.bits), power), e.vector)


def _transpose(e: _Emitter) -> None:
    """Copy 16 bytes of each row of a tile into the slots of those columns."""
    b, lanes = e.builder, e.vector.count
    address, column = e.integer(1), e.integer(4)
    width = _PIECE_BYTES * 8 // e.dtype.bitwidth
    piece = ir.VectorType(e.vector.element, width).as_pointer()

    def row(number: int) -> Any:
        offset = b.load(b.gep(e.data(2), [_I64(number)]))
        return b.load(b.inttoptr(b.add(address, offset), piece), align=1)

    def joined(pieces: list[Any]) -> Any:
        if len(pieces) == 1:
            return pieces[0]
        half = len(pieces) // 2
        return e.shuffle(joined(pieces[:half]), joined(pieces[half:]), list(range(len(pieces) * width)))

    def interleaved(left: Any, right: Any, half: int) -> Any:
        picks = [at - at % width + half * width // 2 + at % width // 2 + at % 2 * lanes for at in range(lanes)]
        return e.shuffle(left, right, picks)

    vectors = [joined([row(number) for number in range(first, lanes, width)]) for first in range(width)]
    for _ in range(width // 2):  # each round of interleaving moves one bit of the row number into the lane
        vectors = [interleaved(vectors[at // 2], vectors[at // 2 + width // 2], at % 2) for at in range(width)]
    for at, vector in enumerate(vectors):
        slot = b.load(b.gep(e.data(3), [b.add(column, _I64(at))]))
        b.store(vector, e.slot(0, b.sext(slot, _I64)), align=4)


prefetch = intrinsic(lambda _, address: _typed(types.void, (address,), _prefetch))
log = intrinsic(lambda _, x: _typed(x, (x,), _log))
exp = intrinsic(lambda _, x: _typed(x, (x,), _exp))
transpose = intrinsic(
    lambda _, work, address, offsets, slots, column: _typed(
        types.void, (work, address, offsets, slots, column), _transpose
    )
)
