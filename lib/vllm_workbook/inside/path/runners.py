"""Reports the tests and threads that a script runs itself. Its exit status may say nothing of them."""

import atexit
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..events import Stumbled, TestEnded, emit
from ..hooks import when_imported, wrap
from ..observe.errors import report
from ..observe.steps import spans, steps_now
from .recording import forgive_the_last_check

_RESULTS = {
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "expected to fail",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
}


def install() -> None:
    os.environ.setdefault("PYTEST_PLUGINS", "vllm_workbook.inside.script.pytest_plugin")
    _watch_threads()
    when_imported("unittest.result", _watch_unittest)
    when_imported("unittest.case", _watch_truth_tests)
    when_imported("doctest", _watch_doctest)


def _watch_threads() -> None:
    """A thread that the script gave up waiting for, and that never ends, has checked nothing."""
    awaited: weakref.WeakKeyDictionary[threading.Thread, list[str]] = weakref.WeakKeyDictionary()

    @wrap(threading.Thread, "join")
    def _(join: Callable[..., None], thread: threading.Thread, timeout: float | None = None) -> None:
        join(thread, timeout)
        if thread.is_alive() and sys._getframe(2).f_code.co_filename in spans:
            awaited[thread] = steps_now()

    @atexit.register
    def _report() -> None:
        for steps in [steps for thread, steps in awaited.items() if thread.is_alive()]:
            emit(Stumbled(steps, "check", "a thread that it waited for never ended"))


def _watch_unittest(module: ModuleType) -> None:
    def add(result: str, original: Callable[..., None], results: Any, test: Any, *details: Any) -> None:
        if result != "failed" or details[-1] is not None:  # a subtest that passed has no exception
            emit(TestEnded(test.id(), result))
        if result == "expected to fail":
            forgive_the_last_check()
        if result == "failed" and details[-1] is not None:
            report(details[-1][1], "fatal", test=test.id())
        original(results, test, *details)  # last, because it cuts its own frames out of the traceback

    for name, result in _RESULTS.items():
        wrap(module.TestResult, name)(functools.partial(add, result))


def _watch_truth_tests(module: ModuleType) -> None:
    @wrap(module.TestCase, "assertTrue")
    def _(check: Callable[..., None], case: Any, expr: Any, msg: Any = None) -> None:
        check(case, expr, msg)
        is_a_pair = type(expr) is type(msg) and isinstance(expr, int | float | list | tuple | dict | set)
        if is_a_pair and expr != msg and (steps := steps_now()):
            emit(Stumbled(steps, "check", "assertTrue was given two values that differ, and looks only at the first"))


def _watch_doctest(module: ModuleType) -> None:
    @wrap(module.DocTestRunner, "run")
    def _(run: Callable[..., Any], runner: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        if (results := run(runner, test, *args, **kwargs)).failed:
            emit(Stumbled([f"{test.name}:{(test.lineno or 0) + 1}:0"], "check", "a doctest failed"))
        return results
