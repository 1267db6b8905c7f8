"""Quick sums, comparisons and loads of indices and pointers, which are most of what vLLM's kernels do.

Triton works out the types anew for each operation, and that is nearly all of its cost. Here it does so once for
each pair of types. NumPy then takes over for that pair, but only if it gave the same result that first time.
"""

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

from .. import seams
from ..replacing import Replacement, replace

_INDICES = ("int32", "int64")


def speed_up(interpreter: ModuleType) -> None:
    for name, seam in seams.OPERATORS.items():
        replace(seam, _with_shortcut(interpreter, getattr(operator, name.removeprefix("r"))))  # those commute
    replace(seams.LOAD, _plain_load(interpreter))


def _plain_load(interpreter: ModuleType) -> Replacement:
    """A load of indices with no mask still goes through the interpreter's own read. Only the type checks are saved."""
    tensor, builder = interpreter.tl.core.tensor, interpreter.interpreter_builder
    result_types: dict[str, Any] = {}

    def load(triton_way: Callable[..., Any], pointer: Any, *args: Any, **options: Any) -> Any:
        is_plain = type(pointer) is tensor and not args and not options
        if is_plain and (kind := result_types.get(pointer.type.name)):
            return tensor(builder.create_load(pointer.handle, None, None, False), kind)
        result = triton_way(pointer, *args, **options)
        if is_plain and result.dtype.name in _INDICES:
            result_types[pointer.type.name] = result.type
        return result

    return load


def _with_shortcut(interpreter: ModuleType, operation: Any) -> Replacement:
    tensor, constexpr, handle = interpreter.tl.core.tensor, interpreter.tl.core.constexpr, interpreter.TensorHandle
    known: dict[tuple[str, str], Any] = {}  # the numpy operation and Triton's result, or None for no shortcut

    def compute(triton_way: Callable[..., Any], left: Any, right: Any, **options: Any) -> Any:
        value = right.value if type(right) is constexpr else right
        if type(value) is tensor:
            key, data = (left.type.name, value.type.name), value.handle.data
        elif type(value) is int and -(2**31) <= value < 2**31:
            key, data = (left.type.name, ""), value
        else:
            return triton_way(left, right, **options)
        if shortcut := known.get(key):
            numpy_way, handle_type, result_type = shortcut
            return tensor(handle(numpy_way(left.handle.data, data), handle_type), result_type)
        result = triton_way(left, right, **options)
        if key not in known:
            numpy_way = _numpy_way(operation, left.dtype, value.dtype.name if key[1] else "int32")
            agrees = numpy_way is not None and _are_alike(numpy_way(left.handle.data, data), result.handle.data)
            known[key] = (numpy_way, result.handle.dtype, result.type) if agrees else None
        return result

    return compute


def _numpy_way(operation: Any, left: Any, right: str) -> Any:
    if right not in _INDICES:
        return None
    if left.name in _INDICES:
        return operation
    if left.is_ptr() and operation is operator.add:
        width = max(1, left.element_ty.primitive_bitwidth // 8)
        return lambda pointers, offsets: pointers + width * numpy.array(offsets, ndmin=1).astype(numpy.uint64)
    return None


def _are_alike(ours: Any, theirs: Any) -> bool:
    return bool(ours.dtype == theirs.dtype and numpy.array_equal(ours, theirs))
