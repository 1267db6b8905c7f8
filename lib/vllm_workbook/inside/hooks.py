"""Ways to get at code without editing it or importing it early. vLLM, torch and Triton go through `replace`."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from .events import HookFailed, emit


def passed_on(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """This frame in a traceback says that the hook above it only made the call that it was given."""
    return original(*args, **kwargs)


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by the decorated function, which gets the original as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        call_original = functools.partial(passed_on, original)
        is_finalizing = sys.is_finalizing

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if is_finalizing():  # Python is clearing the globals that a hook would use
                return original(*args, **kwargs)
            return wrapper(call_original, *args, **kwargs)

        setattr(owner, name, wrapped)

    return install


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in self.callbacks:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in later_finders)), None)
        if spec is not None:

            @wrap(spec.loader, "exec_module")
            def _(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
                execute(module)
                for callback in self.callbacks[fullname]:
                    _call_back(callback, module)

        return spec


_finder = _AfterImport()


def _call_back(callback: Callable[[ModuleType], None], module: ModuleType) -> None:
    """A hook that fails must not look like a vLLM that cannot be imported."""
    try:
        callback(module)
    except Exception as error:
        emit(HookFailed(f"{module.__name__} ({type(error).__name__}: {error})"))


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call back with the module, now or once something imports it."""
    if name in sys.modules:
        _call_back(callback, sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.callbacks.setdefault(name, []).append(callback)
