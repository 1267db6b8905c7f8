"""Reports each test's result, for a script that is a pytest file and for vLLM's own tests."""

from typing import Any

from ..events import emit
from ..main import describe
from .observe import report_error


def pytest_runtest_logstart(nodeid: str) -> None:
    emit("test-start", nodeid)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        emit("test", [report.nodeid, report.outcome if report.when == "call" or report.skipped else "error"])


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        emit("test", [report.nodeid, "skipped"])


def pytest_exception_interact(node: Any, call: Any) -> None:
    error = call.excinfo.value
    # pytest wraps what went wrong while it imported the file.
    error = error.__cause__ if type(error).__name__ == "CollectError" and error.__cause__ else error
    report_error(error, fatal=True)
    described = describe(error)
    # A few frames only: thousands of tests may fail.
    emit("test-error", [node.nodeid, described | {"frames": described["frames"][-12:]}])
