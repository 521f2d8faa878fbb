"""Several float32 values as one, for compiled loops. LLVM maps them to the CPU's vector registers.

Numba vectorises a long inner loop by itself, but cannot keep a short row in registers across an
outer one, which is what a sparse or thin product needs. Arrays are C-contiguous, `at` counts their
flattened entries, and no bound is checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FLOAT = ir.FloatType()
_BIT, _INT, _WORD = map(ir.IntType, (1, 32, 64))

# Four sums of this many lanes fill half of the CPU's registers.
STRIP = 64 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 16


class Lanes(types.Type):
    """Numba's type for `width` float32 values."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes{width}")


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    """Holds `Lanes` as one LLVM vector."""

    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.width))


@intrinsic(prefer_literal=True)
def zeros(typing: Any, width: Any) -> Any:
    """`width` is a constant. The result also tells `load` how many values to take."""
    kind = Lanes(width.literal_value)
    return kind(width), lambda context, *_: context.get_constant_null(kind)


@intrinsic
def load(typing: Any, like: Lanes, array: Any, at: Any, count: Any) -> Any:
    """The first `count` lanes from the array, and zeros in the others."""
    assert array.dtype == types.float32

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0].type
        source = _address(context, builder, array, values[1], values[2])
        operands = source, _INT(1), _first(builder, values[3], like.width), vector(None)
        return _call(builder, f"llvm.masked.load.v{like.width}f32.p0", vector, *operands)

    return like(like, array, types.intp, types.intp), build


@intrinsic
def store(typing: Any, lanes: Lanes, array: Any, at: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = _address(context, builder, array, values[1], values[2])
        whole = builder.icmp_signed(">=", values[3], _WORD(lanes.width))
        with builder.if_else(whole) as (plain, masked):
            with plain:  # before Zen 4, AMD's masked stores take many times as long
                builder.store(values[0], builder.bitcast(target, values[0].type.as_pointer()), 1)
            with masked:
                operands = values[0], target, _INT(1), _first(builder, values[3], lanes.width)
                _call(builder, f"llvm.masked.store.v{lanes.width}f32.p0", ir.VoidType(), *operands)

    return types.void(lanes, array, types.intp, types.intp), build


@intrinsic
def exp(typing: Any, lanes: Lanes) -> Any:
    """For lanes from −87 to 88, as 2ᵏ times a short Taylor series. libm's takes one at a time."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, integers = values[0].type, ir.VectorType(_INT, lanes.width)

        def times_plus(left: Any, right: Any, addend: Any) -> Any:
            operands = [vector(x) if isinstance(x, float) else x for x in (left, right, addend)]
            return _call(builder, f"llvm.fmuladd.v{lanes.width}f32", vector, *operands)

        in_base_two = times_plus(values[0], 1 / math.log(2), 0.0)
        k = _call(builder, f"llvm.rint.v{lanes.width}f32", vector, in_base_two)
        short = 355 / 512  # near ln 2, with so few digits that its product with k is exact
        rest = times_plus(k, short - math.log(2), times_plus(k, -short, values[0]))
        series = 1 / math.factorial(7)
        for order in range(6, -1, -1):
            series = times_plus(series, rest, 1 / math.factorial(order))
        exponent = builder.add(builder.fptosi(k, integers), integers(127))
        return builder.fmul(series, builder.bitcast(builder.shl(exponent, integers(23)), vector))

    return lanes(lanes), build


@intrinsic
def total(typing: Any, lanes: Lanes) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.width}f32"
        return _call(builder, name, _FLOAT, _FLOAT(0), values[0], fastmath=("reassoc", "nsz"))

    return types.float32(lanes), build


@intrinsic
def maximum(typing: Any, first: Lanes, second: Lanes) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return first(first, second), build


@intrinsic
def positive_bits(typing: Any, lanes: Lanes) -> Any:
    """A word with a bit for each of the 64 lanes that is above 0, or not a number."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered(">", values[0], values[0].type(None)), _WORD)

    return types.uint64(lanes), build


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """Its position, in a word that is not 0."""
    return types.intp(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], _BIT(1))


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.intp(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    assert kind.layout == "C"
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [each.type for each in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, **options)


def _repeated(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, _INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT, width)(None))


def _first(builder: Any, count: Any, width: int) -> Any:
    limit = _repeated(builder, builder.trunc(count, _INT), width)
    return builder.icmp_signed("<", ir.VectorType(_INT, width)(list(range(width))), limit)


def _define(function: Callable[..., Any], instruction: str) -> None:
    """For lanes on the left, and lanes or a float32 on the right."""

    @type_callable(function)
    def result(typing: Any) -> Any:
        return lambda left, right: left if isinstance(left, Lanes) else None

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.float32)
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        if right.type == _FLOAT:
            right = _repeated(builder, right, left.type.count)
        return getattr(builder, instruction)(left, right, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
