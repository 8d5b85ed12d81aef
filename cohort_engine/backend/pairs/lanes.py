"""Sixteen floats that Numba treats as one number, so that scalar formulae compile to vector code.

LLVM splits the vectors to suit the CPU. Its own vectoriser gives up on loops with this many outputs.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
# Results stay above 2**-60: denormal numbers are many times slower, and nothing so small matters.
LOWEST_EXPONENT = -60.0


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.element).get_value_type(), WIDTH))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), None)
    first = builder.insert_element(blank, context.cast(builder, value, kind, lanes.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like, [value] * WIDTH)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), right, left)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(typing: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(
                builder, *(_spread(context, builder, *pair, lanes) for pair in zip(values, signature.args, strict=True))
            )

        return lanes(left, right), generate

    return intrinsic(typed)


def _register(operation: Any, instruction: str) -> None:
    compiled = _binary(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",)))

    @overload(operation, strict=False, jit_options={"forceinline": True, "_nrt": False})
    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: compiled(left, right)
        return None


_register(operator.add, "fadd")
_register(operator.sub, "fsub")
_register(operator.mul, "fmul")
maximum = _binary(_larger)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(Lanes(kind.dtype)).as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The lanes that start at a flat index of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def broadcast(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], value, Lanes(value))

    return Lanes(value)(value), generate


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, half = values[0], WIDTH // 2
        while half:
            order = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), [lane ^ half for lane in range(WIDTH)])
            vector, half = builder.fadd(vector, builder.shuffle_vector(vector, vector, order)), half // 2
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.element(lanes), generate


def _exp2_coefficients(degree: int) -> list[float]:
    """Of a polynomial close to 2**x on [-0.5, 0.5] that is exactly 1 at 0, highest power first."""
    if degree > 6:
        return [math.log(2) ** power / math.factorial(power) for power in range(degree, -1, -1)]
    nodes = 0.5 * np.cos(np.pi * (np.arange(32) + 0.5) / 32)
    return [*np.polyfit(nodes, np.expm1(nodes * math.log(2)) / nodes, degree - 1).tolist(), 1.0]


@intrinsic
def exp2(typing: Any, lanes: Any) -> Any:
    """2**x for x up to 0, to about the precision of the lanes."""
    bits = lanes.element.bitwidth
    mantissa_bits, degree = (23, 5) if bits == 32 else (52, 13)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, integers = values[0].type, ir.VectorType(ir.IntType(bits), WIDTH)
        exponent = _larger(builder, values[0], _constant(floats, LOWEST_EXPONENT))
        # Adding this rounds to a whole number, and leaves that number in the low bits.
        rounder = _constant(floats, 1.5 * 2.0**mantissa_bits)
        rounded = builder.fadd(exponent, rounder)
        fraction = builder.fsub(exponent, builder.fsub(rounded, rounder))
        fused = ir.FunctionType(floats, [floats] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, fused, f"llvm.fmuladd.v{WIDTH}f{bits}")
        power, *rest = (_constant(floats, value) for value in _exp2_coefficients(degree))
        for coefficient in rest:
            power = builder.call(multiply_add, [power, fraction, coefficient])
        scale = builder.shl(builder.bitcast(rounded, integers), _constant(integers, mantissa_bits))
        return builder.bitcast(builder.add(builder.bitcast(power, integers), scale), floats)

    return lanes(lanes), generate
