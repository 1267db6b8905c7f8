"""Turns a run into an arm's record, and gives each arm its outcome in the light of the others."""

import re
from collections.abc import Sequence

from ..inside.events import (
    CheckSeen,
    ChecksFound,
    ChildExited,
    FileBorrowed,
    GpuGuard,
    LineRan,
    Precondition,
    TakenAway,
    TestEnded,
    TestReplaced,
    TestReturned,
    TraceFailed,
)
from ..results.result import ArmRecord, Outcome, Survived
from ..results.run import Run
from . import reports
from .blame import Question, lost_contact
from .causes import CAUSES, Kind
from .finding import Finding
from .runs import judge_run, lost_errors

_SHUTTING_DOWN = ("KeyboardInterrupt", "CancelledError", "SystemExit", "GeneratorExit")
_SLIPS = ("NameError", "UnboundLocalError", "AttributeError", "TypeError")  # no fix means to raise these
_PLAIN_DETAIL = ("aborted", "wrong-build", "hang")


def judge_arm(arm: ArmRecord, run: Run, log: str, question: Question) -> None:
    """Fill in what one run shows. `settle` then gives the outcome."""
    finding = judge_run(run, log, question)
    explained = CAUSES[finding.cause].kind in (Kind.UNPROVEN, Kind.NOT_VLLMS) and not finding.named
    detail = " ".join(finding.detail.split())
    arm.detail = (
        f"{CAUSES[finding.cause].meaning}: {detail}" if explained and finding.cause not in _PLAIN_DETAIL else detail
    )
    arm.cause, arm.named, arm.called = finding.cause, finding.named, finding.called
    arm.failure, arm.signature = finding.failure, finding.signature
    for claim, held in run.all(Precondition):
        arm.preconditions[claim] = arm.preconditions.get(claim, False) or held
    lines: dict[str, set[int]] = {}
    for name, line in run.all(LineRan):
        lines.setdefault(name, set()).add(line)
    arm.lines = {name: sorted(numbers) for name, numbers in lines.items()}
    arm.borrowed = sorted({(name, digest) for name, digest in run.all(FileBorrowed)})
    arm.tests = [(test, result) for test, result in run.all(TestEnded)]
    checks = run.first(ChecksFound) or ChecksFound()
    made = _check_lines(run, "passed") | _check_lines(run, "failed")
    if checks.asserts and not made:
        arm.skipped_check = "none of its asserts ran"
    elif due := _check_lines(run, "due") - made:
        arm.skipped_check = f"the assert on line {min(due)} never ran, because its loop was empty or vLLM exited first"
    arm.checks_nothing = not checks.can_fail and question.symptom is None and question.server != "alone"
    arm.survived = _survived(run, question)
    if finding.cause == "passed":
        arm.left_out = _left_out(run, arm) + _never_awaited(log, question) + reports.left_out(run, question)
    arm.warning = _warning(run, arm, finding, question)


def _check_lines(run: Run, state: str) -> set[int]:
    return {check.line for check in run.all(CheckSeen) if check.state == state}


def _survived(run: Run, question: Question) -> list[Survived]:
    """The exceptions that it printed, and those of vLLM's that a catch-all could be hiding."""
    found = {}
    for error in run.errors:
        failure = error.failure
        hidden = error.fate == "caught" and error.is_broad and failure.owner == "vllm"
        if failure.is_wrapper or failure.type in _SHUTTING_DOWN:
            continue
        if error.fate == "printed" or (hidden and (question.symptom or failure.type in _SLIPS)):
            found[failure.signature] = Survived(
                signature=failure.signature, summary=failure.summary, in_vllm=failure.owner == "vllm"
            )
    return list(found.values())


def _left_out(run: Run, arm: ArmRecord) -> list[str]:
    parts = [f"the test {test} was {result}" for test, result in arm.tests if result != "passed"]
    parts += [
        f"the test {test} returns a value or a coroutine, which pytest ignores" for (test,) in run.all(TestReturned)
    ]
    parts += [f"line {guard.line} takes another way without a GPU" for guard in run.all(GpuGuard)]
    parts += [f"CPU mode took away {taken.feature}" for taken in run.all(TakenAway)]
    parts += [f"two tests are named {twin.name}, so the first never ran" for twin in run.all(TestReplaced)]
    parts += [
        f"the check on line {line} failed, and that was swallowed" for line in sorted(_check_lines(run, "failed"))
    ]
    parts += [
        f"the assert on line {line} is of a tuple, which is always true" for line in _check_lines(run, "always true")
    ]
    parts += [f"a child exited with {child.status!r}, and that was ignored" for child in run.all(ChildExited)]
    parts += [f"it is confined, and was refused {what}" for what in arm.refused]
    if arm.skipped_check:
        parts.append(arm.skipped_check)
    unheeded = lost_errors(run) + [each for each in run.errors if each.fate == "fatal"]
    parts += [
        f"an exception was lost in another thread or process ({error.failure.summary})"
        for error in unheeded
        if error.failure.owner != "library"
        and not error.failure.is_wrapper
        and error.failure.type not in _SHUTTING_DOWN
    ]
    return list(dict.fromkeys(parts))


def _never_awaited(log: str, question: Question) -> list[str]:
    names = dict.fromkeys(re.findall(r"RuntimeWarning: coroutine '(?:\S+\.)?(\w+)' was never awaited", log))
    return [f"{name}() was called and never awaited" for name in names if f"async def {name}(" in question.text]


def _warning(run: Run, arm: ArmRecord, finding: Finding, question: Question) -> str:
    if untraced := run.first(TraceFailed):
        return f"it could not be traced ({untraced.detail})"
    if finding.cause != "passed":
        return ""
    if arm.refused:
        return f"it is confined, and was refused {', '.join(arm.refused)}"
    if about_the_server := reports.warning(run):
        return about_the_server
    if question.symptom is not None:
        return ""
    advice = "if that is the defect, name it with --symptom"
    if arm.survived:
        return f"it exited 0 but printed or caught a traceback ({arm.survived[0].summary}); {advice}"
    swallowed = [each.failure for each in run.errors if each.is_broad and not lost_contact(each.failure)]
    swallowed = [failure for failure in swallowed if failure.owner == "vllm"]
    return f"it exited 0 but caught an exception ({swallowed[0].summary}); {advice}" if swallowed else ""


def compare_with_canary(arm: ArmRecord, canary: ArmRecord) -> None:
    """`arm` failed while its engine was starting, and `canary` tried to start a known-good one."""
    if canary.cause != "passed" and canary.signature == arm.signature:
        arm.cause, arm.named = "no-engine-starts", None
        arm.detail = f"{CAUSES[arm.cause].meaning}: {arm.detail}"


def settle(arms: Sequence[ArmRecord], timeout: float) -> None:
    """Give each arm its outcome. A later arm can change an earlier one's, as when a fix cures a hang."""
    for arm in arms:
        arm.outcome = _outcome(arm, arms, timeout)


def may_be_the_symptom(arm: ArmRecord) -> bool:
    """Whether a fixed arm has anything to cure."""
    return arm.outcome == "symptom" or (CAUSES[arm.cause].kind is Kind.UNPROVEN and arm.named is None and arm.called)


def _outcome(arm: ArmRecord, arms: Sequence[ArmRecord], timeout: float) -> Outcome:
    kind = CAUSES[arm.cause].kind
    if kind is Kind.HEALTHY:
        return "healthy"
    if kind is Kind.NOT_VLLMS:
        return "could-not-run"
    if arm.named:
        return "symptom"
    on_stock = arm.role == "stock"
    if kind is Kind.VLLMS:
        as_stock = any(other.role == "stock" and other.signature == arm.signature for other in arms)
        return "symptom" if arm.named is None and as_stock else "other-failure"
    healthy = [other for other in arms if other.cause == "passed" and other.code == arm.code]
    if arm.cause == "hang":
        # Only a healthy run of the same code shows how long it should take.
        if not (arm.called and any(other.seconds < timeout / 2 for other in healthy)):
            return "could-not-run"
        return "symptom" if on_stock and arm.named is None else "other-failure"
    cured = any(other.role == "fixed" and other.inputs == arm.inputs for other in healthy)
    return "symptom" if on_stock and arm.named is None and arm.called and cured else "could-not-run"
