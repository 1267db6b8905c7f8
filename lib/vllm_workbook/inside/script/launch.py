"""Hands this process to the script."""

import builtins
import importlib.machinery
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

from ..events import PytestStarted, emit
from ..observe.errors import report
from ..path.following import compiled

_PYTEST_OPTIONS = ["-p", "no:cacheprovider", "-p", "no:threadexception", "--tb=native", "-s", "-v"]
_PYTEST_OPTIONS += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # a warm parent has imported some plugins
_launchers: list[ModuleType] = []  # a module's globals go when nothing refers to it


def run_script(path: str, text: str | bytes, name: str = "") -> None:
    module = ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __builtins__=builtins, __loader__=loader)
    if path == "<string>":
        del module.__file__
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    our_hook = sys.excepthook
    try:
        exec(compiled(text, path, name), vars(module))
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code and stop.code % 256 == 0:
            sys.exit(f"It exited with {stop.code}, which the system would report as 0.")
        raise
    except BaseException as error:
        # Without our frames. Those of a syntax error are all ours.
        entry = error.__traceback__
        while entry and entry.tb_frame.f_code.co_filename != path:
            entry = entry.tb_next
        error.__traceback__ = entry
        if sys.excepthook is not our_hook:
            report(error, "fatal")
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def run_shell(path: Path, text: str, arguments: list[str]) -> None:
    # bash cannot read Windows line ends or a byte-order mark, which `text` is without.
    is_clean = path.is_file() and path.read_bytes() == text.encode()
    source = [str(path)] if is_clean else ["-c", text, str(path)]
    variables = os.environ | {"BASH_ENV": str(Path(__file__).with_name("watch.bash"))}
    status = subprocess.call(["bash", *source, *arguments], env=variables, preexec_fn=os.setpgrp)
    sys.exit(status if status >= 0 else 128 - status)


def run_tests(arguments: list[str]) -> None:
    import pytest

    from . import pytest_plugin

    emit(PytestStarted())
    sys.exit(int(pytest.main([*_PYTEST_OPTIONS, *arguments], plugins=[pytest_plugin])))
