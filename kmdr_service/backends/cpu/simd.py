"""A Numba type for `WIDTH` floats held in vector registers, and its arithmetic: + - * / and the functions here.

LLVM splits it into whatever registers the processor has. Numba's own vectoriser would keep the accumulators of
a sparse dot product in memory, and has no exponential without Intel's SVML.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from kmdr_service.runtime.jit import intrinsic

WIDTH = 64
SQUARE = 8
INDEX_BITS = 12
# A strip is the part of a SIMD vector that a matrix product works on at a time: two registers, or four of 128 bits.
STRIP_BYTES = 128 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 64
_INT32 = ir.IntType(32)


class Simd(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int = WIDTH) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Simd({dtype}, {lanes})")


@register_model(Simd)
class _SimdModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, simd: Simd) -> None:
        super().__init__(manager, simd, ir.VectorType(manager.lookup(simd.dtype).get_value_type(), simd.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any, lanes: int = WIDTH) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Simd(array_type.dtype, lanes))
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _widen(context: Any, builder: Any, value: Any, value_type: Any, simd: Simd) -> Any:
    """A SIMD vector as it is, or a number in every lane."""
    if isinstance(value_type, Simd):
        return value
    undefined = ir.Constant(context.get_value_type(simd), None)
    first = builder.insert_element(undefined, context.cast(builder, value, value_type, simd.dtype), _INT32(0))
    return builder.shuffle_vector(first, undefined, ir.Constant(ir.VectorType(_INT32, simd.lanes), None))


def _fma(builder: Any, *operands: Any) -> Any:
    vector = operands[0].type
    name = f"llvm.fmuladd.v{vector.count}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
    return builder.call(function, operands)


def _simd_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Simd)), None)


def _lanewise(operation: Callable[..., Any], *operand_types: Any) -> Any:
    simd = _simd_among(*operand_types)

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        pairs = zip(operands, operand_types, strict=True)
        return operation(builder, *(_widen(context, builder, value, kind, simd) for value, kind in pairs))

    return simd(*operand_types), generate


def _define_operator(symbol: Callable[..., Any], operation: Callable[..., Any]) -> None:
    """In compiled code, between two SIMD vectors, or one and a number, which takes the vector's precision."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _lanewise(operation, *signature.args)[1](context, builder, signature, operands)

    type_callable(symbol)(lambda _: lambda a, b: _simd_among(a, b))
    lower_builtin(symbol, Simd, types.Any)(generate)
    lower_builtin(symbol, types.Number, Simd)(generate)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The SIMD vector at flat position `start` of a C-ordered array; the bounds are not checked."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return Simd(array.dtype)(array, types.intp), generate


@intrinsic
def load_strip(_: Any, array: Any, start: Any) -> Any:
    strip = Simd(array.dtype, 8 * STRIP_BYTES // array.dtype.bitwidth)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments[0], arguments[1], strip.lanes), align=4)

    return strip(array, types.intp), generate


@intrinsic
def element(_: Any, array: Any, place: Any) -> Any:
    """The number at a flat position, without Numba's test for a negative index."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(builder.gep(context.make_array(array)(context, builder, arguments[0]).data, arguments[1:]))

    return array.dtype(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Start to bring a SIMD vector into the second-level cache."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        first = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, WIDTH * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(first, [_INT32(offset)]), _INT32(0), _INT32(2), _INT32(1)])

    return types.none(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, start: Any, simd: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments[0], arguments[1], simd.lanes), align=4)

    return types.none(array, types.intp, Simd(array.dtype, simd.lanes)), generate


@intrinsic
def accumulate(_: Any, array: Any, start: Any, simd: Any) -> Any:
    """Add a SIMD vector to a float64 array."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments[:2])
        before = builder.load(address, align=8)
        wide = arguments[2] if simd.dtype == types.float64 else builder.fpext(arguments[2], before.type)
        builder.store(builder.fadd(before, wide), address, align=8)

    return types.none(array, types.intp, simd), generate


@intrinsic
def filled(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the precision of the array or SIMD vector `like`."""
    simd = like if isinstance(like, Simd) else Simd(like.dtype)
    return simd(like, value), lambda context, builder, _, args: _widen(context, builder, args[1], value, simd)


@intrinsic
def converted(_: Any, simd: Any, like: Any) -> Any:
    """To the type of the array `like`: to wider floats, or between floats and short unsigned integers (down)."""
    result, integers = Simd(like.dtype), ir.VectorType(_INT32, WIDTH)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        given, kind = arguments[0], context.get_value_type(result)
        if isinstance(simd.dtype, types.Integer):
            return builder.sitofp(builder.zext(given, integers), kind)
        if isinstance(like.dtype, types.Integer):
            return builder.trunc(builder.fptosi(given, integers), kind)
        return builder.fpext(given, kind)

    return result(simd, like), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(_fma, a, b, c)


@intrinsic
def rough_inverse(_: Any, simd: Any) -> Any:
    """1 / x to about 5 % for positive x, by subtracting its bits from about twice those of 1. Division is slow."""
    integers = ir.VectorType(ir.IntType(simd.dtype.bitwidth), WIDTH)
    minuend = integers(0x7EF311C7 if simd.dtype == types.float32 else 0x7FDE6238 << 32)

    def generate(builder: Any, x: Any) -> Any:
        return builder.bitcast(builder.sub(minuend, builder.bitcast(x, integers)), x.type)

    return _lanewise(generate, simd)


@intrinsic
def sqrt(_: Any, simd: Any) -> Any:
    def generate(builder: Any, x: Any) -> Any:
        name = f"llvm.sqrt.v{WIDTH}{x.type.element.intrinsic_name}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type]), name), [x]
        )

    return _lanewise(generate, simd)


@intrinsic
def any_above(_: Any, simd: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", arguments[0], _widen(context, builder, arguments[1], limit, simd))
        return builder.icmp_unsigned("!=", builder.bitcast(above, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))

    return types.boolean(simd, limit), generate


@intrinsic
def at_most(_: Any, a: Any, limit: Any) -> Any:
    return _lanewise(lambda builder, x, top: builder.select(builder.fcmp_ordered("<", x, top), x, top), a, limit)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    def generate(builder: Any, x: Any, y: Any) -> Any:
        compare = builder.icmp_signed if a.dtype == types.int32 else builder.fcmp_ordered
        return builder.select(compare(">", x, y), x, y)

    return _lanewise(generate, a, b)


@intrinsic
def where_above(_: Any, a: Any, limit: Any, value: Any) -> Any:
    """`value` in the lanes where `a > limit`, and 0 in the others."""

    def generate(builder: Any, x: Any, least: Any, chosen: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, least), chosen, ir.Constant(chosen.type, None))

    return _lanewise(generate, a, limit, value)


@intrinsic
def keys(_: Any, simd: Any, start: Any) -> Any:
    """Integers that sort like `simd`, with `start + lane` in their low INDEX_BITS: their max is an argmax."""
    integers = ir.VectorType(_INT32, WIDTH)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        singles = ir.VectorType(ir.FloatType(), WIDTH)
        bits = builder.bitcast(builder.fptrunc(arguments[0], singles), integers)
        ordered = builder.xor(bits, builder.lshr(builder.ashr(bits, integers(31)), integers(1)))
        first = _widen(context, builder, arguments[1], types.intp, Simd(types.int32))
        indices = builder.add(first, integers(list(range(WIDTH))))
        return builder.or_(builder.and_(ordered, integers(-1 << INDEX_BITS)), indices)

    return Simd(types.int32)(simd, types.intp), generate


@intrinsic
def largest_key(_: Any, simd: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_INT32, [arguments[0].type]), f"llvm.vector.reduce.smax.v{WIDTH}i32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return types.int32(simd), generate


def _across_lanes(operation: Callable[..., Any], simd: Simd) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        x = arguments[0]
        while half := x.type.count // 2:
            masks = (ir.VectorType(_INT32, half)(list(range(first, first + half))) for first in (0, half))
            x = operation(builder, *(builder.shuffle_vector(x, x, mask) for mask in masks))
        return builder.extract_element(x, _INT32(0))

    return simd.dtype(simd), generate


@intrinsic
def lane_sum(_: Any, simd: Any) -> Any:
    return _across_lanes(ir.IRBuilder.fadd, simd)


@intrinsic
def lane_max(_: Any, simd: Any) -> Any:
    return _across_lanes(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y), simd)


@intrinsic
def exp2(_: Any, exponent: Any) -> Any:
    """2^x for x under 100, to rounding. Results have a floor, because subnormal numbers are slow; NaN gives it too."""
    mantissa, degree, floor = (23, 6, -60.0) if exponent.dtype == types.float32 else (52, 12, -200.0)
    integers = ir.VectorType(ir.IntType(exponent.dtype.bitwidth), WIDTH)

    def generate(builder: Any, x: Any) -> Any:
        constant = x.type  # calling a vector type puts a number in every lane
        x = builder.select(builder.fcmp_ordered(">", x, constant(floor)), x, constant(floor))
        rounder = constant(1.5 * 2**mantissa)  # adding it leaves round(x) in the low bits
        whole = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(whole, rounder))
        highest, *lower = _exp2_coefficients(degree)
        power = constant(highest)
        for coefficient in lower:
            power = _fma(builder, power, fraction, constant(coefficient))
        shift = builder.shl(builder.bitcast(whole, integers), integers(mantissa))
        return builder.bitcast(builder.add(builder.bitcast(power, integers), shift), x.type)

    return _lanewise(generate, exponent)


def _exp2_coefficients(degree: int) -> list[float]:
    """A polynomial for 2^f on [-1/2, 1/2] that is exact at 0, highest power first."""
    slope = np.polynomial.Chebyshev.interpolate(lambda f: np.expm1(f * math.log(2)) / f, degree - 1, [-0.5, 0.5])
    return [*slope.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist(), 1.0]


@intrinsic
def transpose(_: Any, array: Any, source: Any, target: Any, pitch: Any) -> Any:
    """Copy the transpose of a square of SQUARE numbers a side, between flat positions of a matrix."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def line(start: Any, number: int) -> Any:
            place = builder.add(start, builder.mul(arguments[3], arguments[3].type(number)))
            return _address(context, builder, array, arguments[0], place, SQUARE)

        lines = [builder.load(line(arguments[1], number), align=4) for number in range(SQUARE)]
        for bit in (1, 2, 4):  # each pass swaps one bit of a number's line with that bit of its lane
            low = [lane + (SQUARE - bit if lane & bit else 0) for lane in range(SQUARE)]
            masks = [ir.VectorType(_INT32, SQUARE)([lane + shift for lane in low]) for shift in (0, bit)]
            lines = [builder.shuffle_vector(lines[n & ~bit], lines[n | bit], masks[n & bit > 0]) for n in range(SQUARE)]
        for number, values in enumerate(lines):
            builder.store(values, line(arguments[2], number), align=4)

    return types.none(array, types.intp, types.intp, types.intp), generate
