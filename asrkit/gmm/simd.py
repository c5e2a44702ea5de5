"""A numba type for sixteen float32 lanes, held in registers. LLVM maps it to AVX-512, AVX, SSE or NEON.

numba's own vectoriser keeps partial sums in memory, which costs the likelihood loop most of its speed.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # Its type stubs do not see that the first parameter is supplied.
LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes at `array[index:index + LANES]`."""
    return _lanes(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the lanes to `array[index:index + LANES]`."""

    def generate(*call: Any) -> None:
        call[1].store(call[3][2], _address(*call), align=4)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _lanes(types.float32), generate


def _all(value: float) -> Any:
    return (_INTEGERS if isinstance(value, int) else _FLOATS)([value] * LANES)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f32"), [a, b, c]
    )


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _all(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _fma(builder, value, x, _all(coefficient))
    return value


def _exp(builder: Any, x: Any) -> Any:
    """exp(x) for x <= 0, as 2^n times a Taylor series on the remainder. Relative error under 1e-5."""
    x = _maximum(builder, x, _all(-60.0))
    power = builder.fptosi(_fma(builder, x, _all(1.4426950409), _all(-0.5)), _INTEGERS)
    remainder = _fma(builder, builder.sitofp(power, _FLOATS), _all(-0.6931471806), x)
    scale = builder.bitcast(builder.shl(builder.add(power, _all(127)), _all(23)), _FLOATS)
    return builder.fmul(scale, _polynomial(builder, remainder, [1.0, 1.0, 1 / 2, 1 / 6, 1 / 24, 1 / 120]))


def _log(builder: Any, x: Any) -> Any:
    """log(x) for x > 0, as the exponent plus the series 2 atanh((m - 1) / (m + 1)) of the mantissa m."""
    bits = builder.bitcast(x, _INTEGERS)
    exponent = builder.sitofp(builder.sub(builder.lshr(bits, _all(23)), _all(127)), _FLOATS)
    mantissa = builder.bitcast(builder.or_(builder.and_(bits, _all(0x7FFFFF)), _all(0x3F800000)), _FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, _all(1.0)), builder.fadd(mantissa, _all(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2.0, 2 / 3, 2 / 5, 2 / 7, 2 / 9])
    return _fma(builder, exponent, _all(0.6931471806), builder.fmul(ratio, series))


def _generator(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: build(builder, *arguments)


def _unary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: (_lanes(_lanes), _generator(build)))


def _binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_lanes(_lanes, _lanes), _generator(build)))


fma = intrinsic(lambda _, a, b, c: (_lanes(_lanes, _lanes, _lanes), _generator(_fma)))
add = _binary(ir.IRBuilder.fadd)
subtract = _binary(ir.IRBuilder.fsub)
maximum = _binary(_maximum)
exp = _unary(_exp)
log = _unary(_log)
