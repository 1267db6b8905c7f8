"""Watches what a process imports and which variables it touches, so that a warm parent can do the same."""

import contextlib
import importlib
import importlib.abc
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple

from ..hooks import passed_on
from ..order import order


class Step(NamedTuple):
    kind: Literal["import", "variable"]
    name: str
    value: str | None = None  # what a variable was set to; None if it was removed


Trail = list[Step]


def as_trail(rows: list[list[Any]]) -> Trail:
    """JSON has turned each step into a list."""
    return [Step(*row) for row in rows]


def _caller() -> dict[str, Any]:
    """The globals of the code that is using os.environ."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc", "unittest.mock", __name__):
        frame = frame.f_back
    return frame.f_globals if frame else {}


def is_vllm(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).partition(".")[0] == "vllm"


def without_vllm(trail: Trail) -> Trail:
    """vLLM also loads our plugin, and some of its own files under other names, such as triton_kernels."""

    def is_vllms(module: str) -> bool:
        file = getattr(sys.modules.get(module.partition(".")[0]), "__dict__", {}).get("__file__") or ""
        return module.startswith("vllm") or file.startswith(f"{order.package}/")

    return [step for step in trail if step.kind == "variable" or not is_vllms(step.name)]


class Watcher(importlib.abc.MetaPathFinder):
    """Notes every import, and the variables that code whose globals pass `is_watched` reads or changes."""

    def __init__(self, is_watched: Callable[[dict[str, Any]], bool]) -> None:
        self.read: set[str] = set()
        self._is_watched = is_watched
        self._trail: Trail = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        self._trail.append(Step("import", name))

    def note(self, change: Step, caller: dict[str, Any]) -> None:
        if self._is_watched(caller):
            self._trail.append(change)

    @property
    def trail(self) -> Trail:
        """Without the imports that failed. A module may be looked for many times, and only the last loads it."""
        loading = {step.name: step for step in self._trail if step.kind == "import" and step.name in sys.modules}
        return [step for step in self._trail if step.kind == "variable" or loading.get(step.name) is step]

    @contextlib.contextmanager
    def watching(self) -> Iterator["Watcher"]:
        environ: Any = type(os.environ)
        get, put, remove = environ.__getitem__, environ.__setitem__, environ.__delitem__

        def reading(mapping: Any, name: Any) -> Any:
            if self._is_watched(_caller()):
                self.read.add(os.fsdecode(name))
            return passed_on(get, mapping, name)

        def changing(mapping: Any, name: Any, *value: Any) -> None:
            before = dict(mapping._data)
            passed_on(put if value else remove, mapping, name, *value)
            if mapping._data != before:
                self.note(Step("variable", os.fsdecode(name), os.fsdecode(*value) if value else None), _caller())

        environ.__getitem__, environ.__setitem__, environ.__delitem__ = reading, changing, changing
        sys.meta_path.insert(0, self)
        try:
            yield self
        finally:
            environ.__getitem__, environ.__setitem__, environ.__delitem__ = get, put, remove
            with contextlib.suppress(ValueError):
                sys.meta_path.remove(self)


def set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def follow(trail: Trail) -> None:
    """Import each module under the variables that it first saw, and then put those back."""
    before: dict[str, str | None] = {}
    for kind, name, value in trail:
        if kind == "variable":
            before.setdefault(name, os.environ.get(name))
            set_variables({name: value})
        elif name not in sys.modules:
            with contextlib.suppress(ModuleNotFoundError):  # something had put it on the path, and will do so again
                importlib.import_module(name)
    set_variables(before)
