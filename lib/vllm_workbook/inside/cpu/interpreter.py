"""Makes Triton's interpreter faster. The kernels that it runs are still vLLM's own, statement for statement."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from ..hooks import wrap
from . import bfloat16


def tune(interpreter: ModuleType) -> None:
    if not hasattr(interpreter, "_LangPatchScope"):  # Triton before 3.6, whose releases need no interpreter
        return
    builder = interpreter.interpreter_builder
    # A GPU does not check either. The check takes about ten operations for each integer sum.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    _patch_language_once(interpreter)
    _launch_in_place(interpreter.GridExecutor)
    bfloat16.teach(interpreter)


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
            done.add(seen)
        return keep_the_changes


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
