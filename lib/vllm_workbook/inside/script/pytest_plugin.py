"""Reports each test's result, for a script that is a pytest file."""

from typing import Any

from ..events import emit
from .observe import report_error


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        emit("test", [report.nodeid, report.outcome if report.when == "call" or report.skipped else "error"])


def pytest_exception_interact(call: Any) -> None:
    error = call.excinfo.value
    # pytest wraps what went wrong while it imported the file.
    report_error(error.__cause__ if type(error).__name__ == "CollectError" and error.__cause__ else error, fatal=True)
