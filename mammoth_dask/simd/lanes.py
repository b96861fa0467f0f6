"""A vector type for Numba, which holds eight float64 values side by side. Each value is a lane.

Numba's auto-vectoriser is four times slower on our kernels. LLVM lowers this type to whatever the processor has. No
lane ever sees another, so a result never depends on its neighbours, and only `fma` may fuse its rounding. `converted`
gives eight float32 values instead, on which the arithmetic works too.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
ALL = 2**WIDTH - 1

Lanes = Any
"""In annotations: a value of the vector type, which exists only in compiled code."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Lanes({dtype})")
        self.dtype = dtype


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


_lanes = _LanesType(types.float64)


def _cast(context: Any, builder: Any, value: Any, dtype: Any) -> Any:
    convert = builder.fpext if dtype == types.float64 else builder.fptrunc
    return convert(value, ir.VectorType(context.get_value_type(dtype), WIDTH))


@intrinsic
def converted(typing: Any, value: Any, array: Any) -> Any:
    """Convert lanes to the type of an array. LLVM drops needless conversions between this, `load` and `store`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], array.dtype)

    return _LanesType(array.dtype)(value, array), emit


@intrinsic
def widened(typing: Any, value: Any) -> Any:
    """Convert lanes to float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], types.float64)

    return _lanes(value), emit


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Emit a pointer to the eight values of an array that begin at a flat index, for use in an intrinsic."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(kind.dtype), WIDTH)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return array.dtype in (types.float32, types.float64) and array.layout == "C"


@intrinsic
def load_at(typing: Any, array: Any, index: Any) -> Any:
    """Load the eight values that begin at a flat index of a C-contiguous float32 or float64 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, array, *args)
        return builder.fpext(builder.load(pointer, align=4), _VECTOR)

    return (_lanes(array, types.int64), emit) if _holds_lanes(array) else None


@intrinsic
def store_at(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Store eight values from a flat index on, rounded to the array's type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = _cast(context, builder, args[2], array.dtype)
        builder.store(rounded, address(context, builder, array, *args[:2]), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.int64, value), emit) if _holds_lanes(array) else None


@intrinsic
def prefetch(typing: Any, location: Any) -> Any:
    """Start to bring the bytes at an address into the cache. A wrong address does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        to_read = cgutils.int32_t(0)
        keep = cgutils.int32_t(3)
        as_data = cgutils.int32_t(1)
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, to_read, keep, as_data])

    return types.none(types.int64), emit


def zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """Allocate zeros with a last axis of eight.

    The array starts on a cache line, since a vector that lies across two lines costs double.
    """
    count = math.prod(shape) * WIDTH
    room = np.zeros(count + 2 * WIDTH, dtype)
    first = -room.ctypes.data % 64 // room.itemsize
    return room[first : first + count].reshape(*shape, WIDTH)


@njit(forceinline=True, _nrt=False)  # type: ignore[call-overload]
def load(array: Any, group: int) -> Lanes:
    """Load the `group`-th eight values of an array."""
    return load_at(array, group * WIDTH)


@njit(forceinline=True, _nrt=False)  # type: ignore[call-overload]
def load_as(array: Any, group: int, like: Any) -> Lanes:
    """Load the `group`-th eight values of an array, in the type of the array `like`."""
    return converted(load(array, group), like)


@njit(forceinline=True, _nrt=False)  # type: ignore[call-overload]
def store(array: Any, group: int, value: Lanes) -> None:
    store_at(array, group * WIDTH, value)


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """Make an intrinsic from `emit(builder, *arguments)`.

    If the signature has only lanes, they may be float64 or float32.
    """

    def typed(first: Any) -> Any:
        alike = isinstance(first, _LanesType) and {signature.return_type, *signature.args} == {_lanes}
        own = first(*[first] * len(signature.args)) if alike else signature
        return own, lambda context, builder, _, args: emit(builder, *args)

    arities: dict[int, Any] = {
        1: lambda typing, a: typed(a),
        2: lambda typing, a, b: typed(a),
        3: lambda typing, a, b, c: typed(a),
        4: lambda typing, a, b, c, d: typed(a),
    }
    return intrinsic(arities[len(signature.args)])


def _llvm(name: str, arity: int) -> Any:
    """Make an operation that calls LLVM's intrinsic of this name."""

    def emit(builder: Any, *args: Any) -> Any:
        vector = args[0].type
        kind = ir.FunctionType(vector, [vector] * arity)
        full_name = f"llvm.{name}.v{WIDTH}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), args)

    return _operation(_lanes(*[_lanes] * arity), emit)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def _at_most(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


def _total(builder: Any, value: Any) -> Any:
    terms = [builder.extract_element(value, ir.IntType(32)(lane)) for lane in range(WIDTH)]
    while len(terms) > 1:
        half = len(terms) // 2
        terms = [builder.fadd(a, b) for a, b in zip(terms[:half], terms[half:])]
    return terms[0]


def _exponent(builder: Any, value: Any) -> Any:
    shifted = builder.shl(builder.bitcast(value, _INTEGERS), _INTEGERS([52] * WIDTH))
    return builder.bitcast(shifted, _VECTOR)


_binary = _lanes(_lanes, _lanes)

splat = _operation(_lanes(types.float64), _broadcast)
total = _operation(types.float64(_lanes), _total)
sqrt = _llvm("sqrt", 1)
absolute = _llvm("fabs", 1)
copysign = _llvm("copysign", 2)
fma = _llvm("fmuladd", 3)
# Like the instructions they become, these two give their second argument where either is NaN.
smaller = _operation(_binary, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
larger = _operation(_binary, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
at_most = _operation(types.int64(_lanes, _lanes), _at_most)
"""One bit for each lane in which a <= b."""
where_at_most = _operation(
    _lanes(_lanes, _lanes, _lanes, _lanes),
    lambda builder, a, b, then, otherwise: builder.select(builder.fcmp_ordered("<=", a, b), then, otherwise),
)
_low_bits_as_exponent = _operation(_lanes(_lanes), _exponent)
_negate = _operation(_lanes(_lanes), lambda builder, a: builder.fneg(a))


@overload(operator.neg)
def _minus(a):  # type: ignore[no-untyped-def]  # Numba wants the lambda's signature, annotations included
    if a == _lanes:
        return lambda a: _negate(a)
    return None


def _arithmetic(symbol: Any, instruction: str) -> None:
    """Make an operator, such as +, emit one of LLVM's instructions for two vectors of the same type."""
    apply = _operation(_binary, lambda builder, a, b: getattr(builder, instruction)(a, b))

    @overload(symbol)
    def for_lanes(a, b):  # type: ignore[no-untyped-def]
        if a == b and isinstance(a, _LanesType):
            return lambda a, b: apply(a, b)
        return None


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")

_TAYLOR = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_LOG_2_HIGH = 6.93147180369123816490e-01  # ln 2 in two parts, so that a multiple of the first is exact
_LOG_2_LOW = 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2**52 + 1023 + 64  # adding it leaves round(x) + the exponent's bias + 64 in the low bits


@njit(forceinline=True)
def exp(x: Lanes) -> Lanes:
    """Return e**x for x <= 0, to a unit in the last place."""
    x = larger(x, splat(-750.0))
    rounded = x * splat(1 / math.log(2)) + splat(_ROUNDER)
    twos = rounded - splat(_ROUNDER)
    rest = fma(twos, splat(-_LOG_2_HIGH), x)
    rest = fma(twos, splat(-_LOG_2_LOW), rest)
    series = splat(0.0)
    for coefficient in _TAYLOR:
        series = fma(series, rest, splat(coefficient))
    return series * _low_bits_as_exponent(rounded) * splat(2.0**-64)


@njit(forceinline=True)
def groups(count: int) -> int:
    """Return how many vectors are needed to hold `count` values."""
    return (count + WIDTH - 1) // WIDTH


@njit(forceinline=True)
def place_of(number: int) -> tuple[int, int]:
    """Return the vector that holds the value of this number, and its lane there."""
    return number >> 3, number & 7
