"""Triton's interpreter would compute with the bits of a bfloat16 as an integer. This makes it use the value."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

_ARITHMETIC = ("unary_op", "binary_op", "create_fma", "create_dot", "create_erf", "create_rsqrt")
_FLOAT_TO_FLOAT = ("cast_impl", "create_fp_to_fp")


def _widened(bits: Any) -> Any:
    return (bits.astype(numpy.uint32) << 16).view(numpy.float32)


def _narrowed(values: Any) -> Any:
    """To the nearest, and to the even one of two."""
    bits = numpy.array(values, dtype=numpy.float32).view(numpy.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return numpy.where(numpy.isnan(values), 0x7FC0, rounded).astype(numpy.uint16)


def teach(interpreter: ModuleType) -> None:
    language, builder, handle = interpreter.tl, interpreter.InterpreterBuilder, interpreter.TensorHandle

    def is_bfloat16(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar.name == "bf16"

    def widen(value: Any) -> Any:
        return handle(_widened(value.data), language.float32) if is_bfloat16(value) else value

    def in_float32(operation: Callable[..., Any], keeps_float32: bool) -> Callable[..., Any]:
        def compute(self: Any, first: Any, *others: Any, **options: Any) -> Any:
            if first.dtype.scalar.name != "bf16":
                return operation(self, first, *others, **options)
            result = operation(self, widen(first), *map(widen, others), **options)
            if keeps_float32 or result.data.dtype == numpy.bool_:
                return result
            return handle(_narrowed(result.data), language.bfloat16)

        return compute

    def casting(cast: Callable[..., Any]) -> Callable[..., Any]:
        def convert(self: Any, source: Any, target: Any, *rounding: Any) -> Any:
            if target.scalar.name == "bf16":
                return handle(_narrowed(widen(source).data), language.bfloat16)
            if is_bfloat16(source) and not target.scalar.is_fp8():
                return plain_cast(self, widen(source), target)
            return cast(self, source, target, *rounding)

        return convert

    plain_cast = builder.cast_impl
    for name in _ARITHMETIC:
        setattr(builder, name, in_float32(getattr(builder, name), keeps_float32=name == "create_dot"))
    for name in _FLOAT_TO_FLOAT:
        setattr(builder, name, casting(getattr(builder, name)))
    builder.get_bf16 = lambda _, value: handle(_narrowed([value]), language.bfloat16)
