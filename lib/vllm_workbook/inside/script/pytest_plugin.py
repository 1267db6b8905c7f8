"""Reports what pytest collects and each test's result, for a script that is a test file and for vLLM's own tests."""

import re
from typing import Any

from ..events import TestEnded, TestRaised, TestReturned, TestsCollected, TestStarted, emit
from ..observe.errors import describe, report
from ..path.recording import forgive_the_last_check


def pytest_collection_finish(session: Any) -> None:
    emit(TestsCollected(len(session.items)))


def pytest_runtest_logstart(nodeid: str) -> None:
    emit(TestStarted(nodeid))


def pytest_runtest_logreport(report: Any) -> None:
    if hasattr(report, "wasxfail") and report.skipped:
        emit(TestEnded(report.nodeid, "expected to fail"))
        forgive_the_last_check()
    elif report.when == "call" or not report.passed:
        emit(TestEnded(report.nodeid, report.outcome if report.when == "call" or report.skipped else "error"))


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        emit(TestEnded(report.nodeid, "skipped"))


def pytest_warning_recorded(warning_message: Any, nodeid: str) -> None:
    # An async test that nothing awaits returns its coroutine.
    never_awaited = re.search(r"coroutine '(\w+\.)*test\w*' was never awaited", str(warning_message.message))
    if never_awaited or warning_message.category.__name__ == "PytestReturnNotNoneWarning":
        emit(TestReturned(nodeid))


def pytest_exception_interact(node: Any, call: Any) -> None:
    error = call.excinfo.value
    # pytest wraps what went wrong while it imported the file.
    error = error.__cause__ if type(error).__name__ == "CollectError" and error.__cause__ else error
    report(error, "fatal", test=node.nodeid, in_fixture=call.when in ("setup", "teardown"))
    described = describe(error, with_origin=False)
    # A few frames only: thousands of tests may fail.
    emit(TestRaised(node.nodeid, described | {"frames": described["frames"][-12:]}))
