"""Makes Triton's interpreter faster. The kernels that it runs are still vLLM's own, statement for statement."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from ..hooks import when_imported, wrap
from . import bfloat16, index_arithmetic


def tune(interpreter: ModuleType) -> None:
    builder = interpreter.interpreter_builder
    # A GPU does not check either. The check takes about ten operations for each integer sum.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    when_imported("triton.runtime.autotuner", _take_first_config)
    if not hasattr(interpreter, "_LangPatchScope"):  # the rest is for the Triton of vLLM 0.28.0 and later
        return
    _patch_language_once(interpreter)
    _launch_in_place(interpreter.GridExecutor)
    _remember_types(interpreter)
    bfloat16.teach(interpreter)


def _take_first_config(autotuner: ModuleType) -> None:
    """Timing a kernel's tilings takes a GPU, and any of them gives the right answer."""
    autotuner.Autotuner._bench = lambda *_, **__: [0.0, 0.0, 0.0]


def _patch_language_once(interpreter: ModuleType) -> None:
    """It swaps Triton's functions for interpreted ones at each launch and call. Here nothing is ever compiled."""
    language, done = interpreter.tl, set[tuple[bool, bool]]()
    keep_the_changes = SimpleNamespace(restore=lambda: None)

    @functools.cache
    def modules_seen_by(kernel: Callable[..., Any]) -> tuple[bool, bool]:
        values = list(kernel.__globals__.values())
        return any(value is language for value in values), any(value is language.core for value in values)

    @wrap(interpreter, "_patch_lang")
    def _(patch: Callable[..., Any], kernel: Callable[..., Any]) -> Any:
        if (seen := modules_seen_by(kernel)) not in done:
            patch(kernel)
            if not done:
                index_arithmetic.speed_up(interpreter)
            done.add(seen)
        return keep_the_changes


def _remember_types(interpreter: ModuleType) -> None:
    """It builds a table of every type for each lookup, and a type for each value's shape."""
    numpy_types: dict[str, Any] = {}
    look_up, core = interpreter._get_np_dtype, interpreter.tl.core

    def numpy_type(kind: Any) -> Any:
        if type(kind) is not core.dtype:
            return look_up(kind)
        if kind.name not in numpy_types:
            numpy_types[kind.name] = look_up(kind)
        return numpy_types[kind.name]

    shapes: dict[tuple[int, ...], Any] = {}
    make_tensor = core.tensor.__init__

    def make_tensor_with_known_shape(tensor: Any, handle: Any, kind: Any) -> None:
        key = tuple(kind.shape) if kind.is_block() else ()
        if key in shapes:
            vars(tensor).update(shapes[key], handle=handle, type=kind, dtype=kind.scalar)
        else:
            make_tensor(tensor, handle, kind)
            shapes[key] = dict(vars(tensor), handle=None)

    blocks: dict[tuple[str, tuple[int, ...]], Any] = {}
    make_block_type = core.block_type.__init__

    def make_known_block_type(kind: Any, element: Any, shape: Any) -> None:
        key = element.name, tuple(map(int, shape))
        if key in blocks:
            vars(kind).update(blocks[key], element_ty=element)
        else:
            make_block_type(kind, element, shape)
            blocks[key] = dict(vars(kind))

    core.block_type.__init__ = make_known_block_type
    interpreter._get_np_dtype = numpy_type  # type: ignore[attr-defined]
    core.tensor.__init__ = make_tensor_with_known_shape


def _launch_in_place(executor: Any) -> None:
    """The tensors are in RAM already, so they need no copy to the host and back."""

    def as_they_are(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if callable(self.grid):
            # A GPU's launcher gives a grid function the tensors, and the convolution's writes to them.
            named = dict(zip(self.arg_names, args, strict=False)) | kwargs
            self.grid = self.grid(_defaults_of(self.fn) | named)
        self.grid = tuple(self.grid)
        return args, kwargs

    executor._init_args_hst = as_they_are
    executor._restore_args_dev = lambda *_: None


@functools.cache
def _defaults_of(kernel: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(kernel).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
