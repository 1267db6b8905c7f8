"""A scenario and its inputs as plain data, fit to send to another interpreter."""

import ast
import dis
import hashlib
import inspect
import json
import os
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import inside
from ..errors import InputError


class Engine(dict[str, Any]):
    """vLLM's engine arguments. A scenario gets them as a dict, with those that its device needs added.

    Make one as you would a dict: `Engine(model=path, max_model_len=128)`. `engine | {...}` gives a changed copy.
    """

    def __or__(self, other: dict[str, Any]) -> "Engine":  # type: ignore[override]
        return Engine({**self, **other})


@dataclass(frozen=True)
class Job:
    source: str
    function: str
    arguments: list[Any]
    env: dict[str, str] = field(default_factory=dict)
    uses_vllm: bool = True
    import_paths: tuple[str, ...] = ()  # searched after the build's own packages

    @classmethod
    def of(
        cls, function: Callable[..., Any], *arguments: Any, env: dict[str, Any] | None = None, uses_vllm: bool = True
    ) -> "Job":
        copies = [Engine(as_json(given)) if isinstance(given, Engine) else as_json(given) for given in arguments]
        variables = {name: str(value) for name, value in (env or {}).items()}
        return cls(source_of(function), function.__name__, copies, variables, uses_vllm)

    @property
    def engines(self) -> list[Engine]:
        return [argument for argument in self.arguments if isinstance(argument, Engine)]

    @property
    def gpus_needed(self) -> int:
        sizes = [e.get("pipeline_parallel_size", 1) * e.get("tensor_parallel_size", 1) for e in self.engines]
        return max(sizes, default=1)

    @property
    def fingerprint(self) -> str:
        text = json.dumps([self.source, self.function, self.arguments, sorted(self.env.items())])
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError):
        raise InputError(f"Only JSON data can travel to and from a build, and this is not: {value!r:.200}") from None


def source_of(function: Callable[..., Any]) -> str:
    """The function's source, with the functions, modules and constants that it uses from its notebook."""
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>" or function.__closure__:
        raise InputError(f"A scenario must be a plain `def` that uses no enclosing function's variables: {function!r}")
    definitions: dict[str, str] = {}

    def define(name: str, value: Any) -> None:
        if name in definitions:
            return
        definitions[name] = ""  # stops recursion
        if isinstance(value, ModuleType):
            text = f"import {value.__name__} as {name}"
        elif isinstance(value, FunctionType) and _travels(value, function):
            text = _text_of(value)
            for used in _globals_used(compile(_PREAMBLE + text, "<scenario>", "exec")):
                if used in value.__globals__:
                    define(used, value.__globals__[used])
            if name != value.__name__:
                text += f"{name} = {value.__name__}\n"
        elif hasattr(value, "__qualname__") and value.__module__ != function.__module__:
            text = f"from {_home_of(value)} import {value.__qualname__} as {name}"
        else:
            text = f"{name} = {_literal(name, value)}"
        del definitions[name]  # goes after what it uses
        definitions[name] = text

    define(function.__name__, function)
    return _PREAMBLE + "\n".join(definitions.values())


_PREAMBLE = "from __future__ import annotations\n\n"


def _travels(candidate: FunctionType, scenario: FunctionType) -> bool:
    """Whether to send the source. What is in `inside` is already there, and is imported."""
    return candidate.__module__ == scenario.__module__


def _home_of(value: Any) -> str:
    """Results store this, so a public helper goes by its public name, which outlasts any move."""
    is_public = value.__qualname__ in inside.__all__ and getattr(inside, value.__qualname__) is value
    return inside.__name__ if is_public else str(value.__module__)


def _text_of(function: FunctionType) -> str:
    if function.__module__.startswith("vllm_workbook.inside."):
        return f"from {_home_of(function)} import {function.__name__}\n"
    try:
        return textwrap.dedent(inspect.getsource(function))
    except OSError:
        raise InputError(f"Cannot read the source of {function.__name__}. Define it in a cell or a file.") from None


def _globals_used(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_used(constant)


def _literal(name: str, value: Any) -> str:
    try:
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    except (ValueError, SyntaxError):
        pass
    raise InputError(f"The scenario uses `{name}`, which is not plain data. Make or import it inside the scenario.")
