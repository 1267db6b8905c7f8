"""Ways to get at vLLM's code without editing it or importing it early."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from .events import emit


def passed_on(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """This frame in a traceback says that the hook above it only made the call that it was given."""
    return original(*args, **kwargs)


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by the decorated function, which gets the original as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        call_original = functools.partial(passed_on, original)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(call_original, *args, **kwargs)

        setattr(owner, name, wrapped)

    return install


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self.name, self.callback = name, callback

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname != self.name:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in later_finders)), None)
        if spec is not None:

            @wrap(spec.loader, "exec_module")
            def _(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
                execute(module)
                self.attach(module)

        return spec

    def attach(self, module: ModuleType) -> None:
        """A hook whose target has moved must not look like a vLLM that cannot be imported."""
        try:
            self.callback(module)
        except Exception as error:
            emit("hook-error", f"{self.name} ({type(error).__name__}: {error})")


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call back with the module, now or once something imports it."""
    hook = _AfterImport(name, callback)
    if name in sys.modules:
        hook.attach(sys.modules[name])
    else:
        sys.meta_path.insert(0, hook)
