"""Ways to get at vLLM's code without editing it or importing it early."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from .compat import Hook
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
                self.call_back(module)

        return spec

    def call_back(self, module: ModuleType) -> None:
        """A hook that fails must not look like a vLLM that cannot be imported."""
        try:
            self.callback(module)
        except Exception as error:
            emit(HookFailed(f"{self.name} ({type(error).__name__}: {error})"))


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call back with the module, now or once something imports it."""
    hook = _AfterImport(name, callback)
    if name in sys.modules:
        hook.call_back(sys.modules[name])
    else:
        sys.meta_path.insert(0, hook)


attached: set[Hook] = set()


def attach(hook: Hook, change: Callable[[ModuleType], None], failure: Callable[[str], tuple[str]] = HookFailed) -> None:
    """Make a change to the hook's module once it is imported. If its target has moved, report a `failure`."""

    def change_if_there(module: ModuleType) -> None:
        try:
            functools.reduce(getattr, hook.target.split("."), module)
        except AttributeError:
            if hook.is_expected_in(sys.modules["vllm.version"].__version__):
                emit(failure(f"{hook}, which this build does not have"))
            return
        change(module)
        attached.add(hook)

    when_imported(hook.module, change_if_there)
