"""Makes Triton's interpreter faster. The kernels that it runs are still vLLM's own, statement for statement."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy

from .. import seams
from ..replacing import instead, replace, require
from . import bfloat16, index_arithmetic
from .overrides import overridden


def tune(interpreter: ModuleType) -> None:
    # A GPU does not check either. The check takes about ten operations for each integer sum.
    replace(seams.CHECK_OVERFLOW, instead(lambda _semantic, _left, _right, _operation: None))
    # Timing a kernel's tilings takes a GPU, and any of them gives the right answer.
    replace(seams.TIME_KERNEL, instead(lambda *_, **__: [0.0, 0.0, 0.0]))
    for name, seam in seams.MATHEMATICS.items():
        replace(seam, instead(functools.partial(_with_numpy, getattr(numpy, name))))
    _patch_language_once(interpreter)
    _remember_types(interpreter.tl.core)
    # The tensors are in RAM already, so they need no copy to the host and back.
    replace(seams.COPY_IN, instead(_launch_in_place))
    replace(seams.COPY_BACK, instead(lambda _executor, _args, _copies, _kwargs, _keyword_copies: None))
    bfloat16.teach(interpreter)


def _with_numpy(function: Callable[..., Any], x: Any) -> Any:
    """Random sampling and some activations call functions of CUDA's that the interpreter lacks."""
    result = x + 0
    result.handle.data = function(x.handle.data)
    return result


def _patch_language_once(interpreter: ModuleType) -> None:
    """It swaps Triton's functions for interpreted ones at each launch and call. Here nothing is ever compiled."""
    language, done = interpreter.tl, set[tuple[bool, bool]]()
    keep_the_changes = SimpleNamespace(restore=lambda: None)

    @functools.cache
    def modules_seen_by(kernel: Callable[..., Any]) -> tuple[bool, bool]:
        values = list(kernel.__globals__.values())
        return any(value is language for value in values), any(value is language.core for value in values)

    def patch_once(patch: Callable[..., Any], kernel: Callable[..., Any]) -> Any:
        if (seen := modules_seen_by(kernel)) not in done:
            overridden("interpreter")
            patch(kernel)
            if not done:
                index_arithmetic.speed_up(interpreter)
            require(seams.Part.INTERPRETER)
            done.add(seen)
        return keep_the_changes

    replace(seams.PATCH_LANGUAGE, patch_once)


def _remember_types(core: ModuleType) -> None:
    """It builds a table of every type for each lookup, and a type for each value's shape."""
    numpy_types: dict[str, Any] = {}
    shapes: dict[tuple[int, ...], Any] = {}
    blocks: dict[tuple[str, tuple[int, ...]], Any] = {}

    def numpy_type(look_up: Callable[..., Any], kind: Any) -> Any:
        if type(kind) is not core.dtype:
            return look_up(kind)
        if kind.name not in numpy_types:
            numpy_types[kind.name] = look_up(kind)
        return numpy_types[kind.name]

    def make_tensor(make: Callable[..., None], tensor: Any, handle: Any, kind: Any) -> None:
        key = tuple(kind.shape) if kind.is_block() else ()
        if key in shapes:
            vars(tensor).update(shapes[key], handle=handle, type=kind, dtype=kind.scalar)
        else:
            make(tensor, handle, kind)
            shapes[key] = dict(vars(tensor), handle=None)

    def make_block_type(make: Callable[..., None], block: Any, element: Any, shape: Any) -> None:
        key = element.name, tuple(map(int, shape))
        if key in blocks:
            vars(block).update(blocks[key], element_ty=element)
        else:
            make(block, element, shape)
            blocks[key] = dict(vars(block))

    replace(seams.NUMPY_TYPE, numpy_type)
    replace(seams.NEW_TENSOR, make_tensor)
    replace(seams.NEW_BLOCK_TYPE, make_block_type)


def _launch_in_place(executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    grid = executor.grid
    if callable(grid):
        # A GPU's launcher gives a grid function the tensors, and the convolution's writes to them.
        grid = grid(_defaults_of(executor.fn) | dict(zip(executor.arg_names, args, strict=False)) | kwargs)
    executor.grid = tuple(grid)
    return args, kwargs


@functools.cache
def _defaults_of(kernel: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(kernel).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
