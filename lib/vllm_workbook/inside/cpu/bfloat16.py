"""Triton's interpreter would compute with the bits of a bfloat16 as an integer. This makes it use the value."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

from .. import seams
from ..replacing import Replacement, instead, replace


def _widened(bits: Any) -> Any:
    return (bits.astype(numpy.uint32) << 16).view(numpy.float32)


def _narrowed(values: Any) -> Any:
    """To the nearest, and to the even one of two."""
    bits = numpy.array(values, dtype=numpy.float32).view(numpy.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return numpy.where(numpy.isnan(values), 0x7FC0, rounded).astype(numpy.uint16)


def teach(interpreter: ModuleType) -> None:
    language, handle = interpreter.tl, interpreter.TensorHandle

    def is_bfloat16(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar.name == "bf16"

    def widen(value: Any) -> Any:
        return handle(_widened(value.data), language.float32) if is_bfloat16(value) else value

    def in_float32(keeps_float32: bool) -> Replacement:
        def compute(operation: Callable[..., Any], builder: Any, first: Any, *others: Any, **options: Any) -> Any:
            if first.dtype.scalar.name != "bf16":
                return operation(builder, first, *others, **options)
            result = operation(builder, widen(first), *map(widen, others), **options)
            if keeps_float32 or result.data.dtype == numpy.bool_:
                return result
            return handle(_narrowed(result.data), language.bfloat16)

        return compute

    def convert(cast: Callable[..., Any], builder: Any, source: Any, target: Any, *rounding: Any) -> Any:
        if target.scalar.name == "bf16":
            return handle(_narrowed(widen(source).data), language.bfloat16)
        if is_bfloat16(source) and not target.scalar.is_fp8():
            return builder.cast_impl(widen(source), target)
        return cast(builder, source, target, *rounding)

    for seam in seams.ARITHMETIC:
        replace(seam, in_float32(keeps_float32=False))
    replace(seams.DOT, in_float32(keeps_float32=True))
    replace(seams.CAST, convert)
    replace(seams.CAST_AND_ROUND, convert)
    replace(seams.BFLOAT16_CONSTANT, instead(lambda _builder, value: handle(_narrowed([value]), language.bfloat16)))
