"""Vector registers for kernels.

The compiler will not vectorise a search for a minimum while infinity keeps its meaning, so the few
loops that need it spell their vectors out. LLVM lowers them to whatever the processor has. Nothing
here checks bounds, and the second operand of every operation may be a scalar.

Lanes are floats, or else int32. To ``multiply_add`` and ``lesser``, such a lane is a pair of int16.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # Its callers leave out the first parameter.
_INDEX = ir.IntType(32)
_WORD = ir.IntType(64)
_CPU: Any = config
# The features that Numba compiles for, which are part of the key of the kernel cache.
_FEATURES = codegen.get_host_cpu_features() if _CPU.CPU_FEATURES is None else _CPU.CPU_FEATURES
# Five vectors of this size fit the processor's registers, and leave a few to spare.
PANEL_BYTES = 256 if "+avx512f" in _FEATURES else 64
# x86 multiplies pairs of int16 in one instruction, at up to twice the rate of float32.
HAS_PAIRED_PRODUCTS = "+avx2" in _FEATURES


class Vector(types.Type):
    """The type of ``width`` numbers in registers."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, order)


def _halves(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(16), 2 * vector.type.count))


def _repeat(context: Any, builder: Any, kind: Vector, value: Any, given: Any) -> Any:
    scalar = context.cast(builder, value, given, kind.dtype)
    blank = ir.Constant(context.get_value_type(kind), ir.Undefined)
    return _shuffle(builder, builder.insert_element(blank, scalar, _INDEX(0)), [0] * kind.width)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return ``values`` as vectors of the first one's type, repeating scalars in every lane."""
    kind = signature.args[0]
    return [
        value if isinstance(given, Vector) else _repeat(context, builder, kind, value, given)
        for value, given in zip(values, signature.args, strict=True)
    ]


def _address(context: Any, builder: Any, array: Any, kind: Vector, value: Any, at: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(kind).as_pointer())


def _loading(array: Any, kind: Vector) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, kind, *values[:2]), align=1)

    return build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, width: Any) -> Any:
    """Return ``width`` (a constant) entries of a C-ordered array, from flat position ``at``."""
    if not isinstance(width, types.IntegerLiteral) or array.layout != "C":
        return None
    kind = Vector(array.dtype, width.literal_value)
    return kind(array, types.int64, width), _loading(array, kind)


def _panel(array: Any) -> Vector:
    return Vector(array.dtype, 8 * PANEL_BYTES // array.dtype.bitwidth)


@intrinsic
def load_panel(_: Any, array: Any, at: Any) -> Any:
    """Like ``load``, for as many entries as make ``PANEL_BYTES``."""
    kind = _panel(array)
    return kind(array, types.int64), _loading(array, kind)


@intrinsic
def full_panel(_: Any, array: Any, value: Any) -> Any:
    """Return a vector like those of ``load_panel``, with ``value`` in every lane."""
    kind = _panel(array)
    return kind(array, value), lambda c, b, _, values: _repeat(c, b, kind, values[1], value)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write ``vector`` into a C-ordered array, from flat position ``at``."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, vector, *values[:2]), align=1)

    return types.void(array, types.int64, vector), build


@intrinsic
def where_below(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return ``then`` in the lanes where ``a < b``, and ``otherwise`` in the rest."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, yes, no = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", left, right), yes, no)

    return a(a, b, then, otherwise), build


def _comparison(symbol: str) -> Any:
    @intrinsic
    def compare(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            flags = builder.fcmp_ordered(symbol, *_operands(context, builder, signature, values))
            return builder.zext(builder.bitcast(flags, ir.IntType(a.width)), _WORD)

        return types.int64(a, b), build

    return compare


# Each returns an int64 with one bit for each lane in which the comparison holds.
bits_below = _comparison("<")
bits_up_to = _comparison("<=")


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    if a.type.element == _INDEX:
        p, q = _halves(builder, a), _halves(builder, b)
        return builder.bitcast(builder.select(builder.icmp_signed("<", p, q), p, q), a.type)
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _pairwise(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return combine(builder, *_operands(context, builder, signature, values))

        return a(a, b), build

    return apply


# Lane by lane. Where either operand is NaN, the result is the second.
lesser = _pairwise(_lesser)
greater = _pairwise(_greater)


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    @extending.type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else None

    @extending.lower_builtin(symbol, Vector, types.Any)
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values))


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value, half = values[0], vector.width // 2
            while half:
                low = _shuffle(builder, value, list(range(half)))
                high = _shuffle(builder, value, list(range(half, 2 * half)))
                value, half = combine(builder, low, high), half // 2
            return builder.extract_element(value, _INDEX(0))

        return vector.dtype(vector), build

    return reduce


# The smallest lane, and the sum of the lanes in a fixed order.
least = _reduction(_lesser)
lane_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))


def _call(builder: Any, name: str, kind: Vector, values: list[Any]) -> Any:
    signature = ir.FunctionType(values[0].type, [value.type for value in values])
    full_name = f"llvm.{name}.v{kind.width}f{kind.dtype.bitwidth}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), values
    )


def _function(name: str) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, values: _call(builder, name, vector, values)

    return apply


magnitude = _function("fabs")
square_root = _function("sqrt")


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, with one rounding where the processor can.

    Both products of two pairs of int16 are added to the int32 in ``c``.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        if a.dtype != types.int32:
            return _call(builder, "fmuladd", a, operands)
        wide = ir.VectorType(_INDEX, 2 * a.width)
        products = builder.mul(*(builder.sext(_halves(builder, v), wide) for v in operands[:2]))
        even, odd = (_shuffle(builder, products, [*range(at, wide.count, 2)]) for at in (0, 1))
        return builder.add(builder.add(even, odd), operands[2])

    return a(a, b, c), build


def _widening(vector: Vector, wide: Vector) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convert = builder.sitofp if vector.dtype == types.int32 else builder.fpext
        same = vector.dtype == wide.dtype
        return values[0] if same else convert(values[0], context.get_value_type(wide))

    return build


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """Return ``vector`` in float64."""
    wide = Vector(types.float64, vector.width)
    return wide(vector), _widening(vector, wide)


@intrinsic
def widen_like(_: Any, vector: Any, array: Any) -> Any:
    """Return ``vector`` in the floats of ``array``, which are at least as wide as its lanes."""
    wide = Vector(array.dtype, vector.width)
    return wide(vector, array), _widening(vector, wide)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit."""
    return types.int64(types.int64), lambda _, b, __, values: b.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    """Return the number of set bits."""
    return types.int64(types.int64), lambda _, b, __, values: b.ctpop(values[0])


@intrinsic
def prefetch(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Start loading ``count`` entries of a C-ordered array into the cache, from flat ``at``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        byte, line = ir.IntType(8).as_pointer(), _WORD(512 // array.dtype.bitwidth)
        kind = ir.FunctionType(ir.VoidType(), [byte, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, values[1], builder.add(*values[1:]), line) as (i, _):
            address = builder.bitcast(builder.gep(data, [i]), byte)
            builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])  # Read, keep, data.

    return types.void(array, types.int64, types.int64), build
