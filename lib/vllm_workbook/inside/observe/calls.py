"""Reports that vLLM's code was called, beyond being imported.

A trace function sees that, and removes itself at the first call. It is also off during imports, which it would slow.
"""

import atexit
import importlib._bootstrap
import importlib.machinery
import sys
import threading
from types import FrameType
from typing import Any

from ..events import VllmCalled, emit
from ..hooks import passed_on
from ..order import is_installed, order

_importer: Any = importlib._bootstrap
_find_and_load = _importer._find_and_load
_awaited = False


def await_call() -> None:
    """Report the next call. Use it again to learn whether vLLM was called after some event."""
    global _awaited
    _awaited = True
    threading.settrace(_look)
    _resume()


@atexit.register
def _stop_looking() -> None:
    """Python is about to clear the globals that the trace function uses."""
    global _awaited
    _awaited = False
    _importer._find_and_load = _find_and_load
    if sys.gettrace() is _look:
        sys.settrace(None)


def _resume() -> None:
    if _awaited and sys.gettrace() is None:
        _importer._find_and_load = _import_unwatched
        sys.settrace(_look)


def _import_unwatched(name: str, *args: Any) -> Any:
    if not _is_library(name):
        return passed_on(_find_and_load, name, *args)
    _importer._find_and_load = _find_and_load  # nested imports need no frame of ours
    if sys.gettrace() is _look:
        sys.settrace(None)
    try:
        return passed_on(_find_and_load, name, *args)
    finally:
        _resume()


def _is_library(name: str) -> bool:
    top = name.partition(".")[0]
    if top == "vllm" or top in sys.stdlib_module_names:
        return True
    spec = importlib.machinery.PathFinder.find_spec(top)
    return spec is None or is_installed(spec.origin or "")


def _look(frame: FrameType, _event: str, _argument: Any) -> None:
    global _awaited
    if _awaited and str(frame.f_globals.get("__file__")).startswith(f"{order.package}/") and _is_a_use(frame):
        # First, so that no other thread's failure is reported ahead of it.
        emit(VllmCalled("vllm" + frame.f_globals["__file__"].removeprefix(order.package)))
        _awaited = False
        threading.settrace(None)
    if not _awaited:
        sys.settrace(None)


def is_exiting() -> bool:
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _is_a_use(frame: FrameType) -> bool:
    # A module's __getattr__ is how vLLM imports lazily, and exit handlers are left by its imports.
    if frame.f_code.co_name in ("<module>", "__getattr__") or is_exiting():
        return False
    caller = frame.f_back
    while caller:
        if caller.f_code.co_filename.startswith("<frozen importlib"):
            return False
        if caller.f_code.co_name == "<module>" and not is_installed(caller.f_code.co_filename):
            return True  # the top of a user's own module, such as a test file
        caller = caller.f_back
    return True
