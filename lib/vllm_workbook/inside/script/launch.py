"""Hands this process to the script."""

import ast
import builtins
import importlib.machinery
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

from ..events import ChecksFound, PytestStarted, emit
from ..observe.errors import report
from .checks import report_early_exit, report_replaced_tests, watch_checks

_PYTEST_OPTIONS = ["-p", "no:cacheprovider", "-p", "no:threadexception", "--tb=native", "-s", "-v"]
_PYTEST_OPTIONS += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # a warm parent has imported some plugins
_SHELL_CHECK = re.compile(
    r"(^|[;&|!]|\b(if|then))\s*(\[\[? |\(\(|(test|grep|exit|diff|cmp|false|python[\d.]*)\b)", re.M
)
_CHECKING_OPTION = re.compile(r"\b(jq\b.* -\w*e|curl\b.* (-\w*f|--fail))")
_launchers: list[ModuleType] = []  # a module's globals go when nothing refers to it


def run_script(path: Path, text: str) -> None:
    module = ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __cached__=None, __builtins__=builtins, __loader__=loader)
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    our_hook = sys.excepthook
    try:
        tree = compile(text, str(path), "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        exec(compile(watch_checks(tree), str(path), "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        report_early_exit(stop, str(path), text)
        if isinstance(stop.code, int) and stop.code and stop.code % 256 == 0:
            sys.exit(1)  # the system would report a count of 256 failures as none
        raise
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
        if sys.excepthook is not our_hook:
            report(error, "fatal")
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def run_shell(path: Path, text: str, arguments: list[str]) -> None:
    emit(ChecksFound(can_fail=bool(_SHELL_CHECK.search(text) or _CHECKING_OPTION.search(text))))
    # bash cannot read Windows line ends or a byte-order mark, which `text` is without.
    is_clean = path.is_file() and path.read_bytes() == text.encode()
    source = [str(path)] if is_clean else ["-c", text, str(path)]
    variables = os.environ | {"BASH_ENV": str(Path(__file__).with_name("watch.bash"))}
    status = subprocess.call(["bash", *source, *arguments], env=variables, preexec_fn=os.setpgrp)
    sys.exit(status if status >= 0 else 128 - status)


def run_tests(arguments: list[str], text: str) -> None:
    import pytest

    from . import pytest_plugin

    emit(PytestStarted())
    report_replaced_tests(ast.parse(text))
    sys.exit(int(pytest.main([*_PYTEST_OPTIONS, *arguments], plugins=[pytest_plugin])))
