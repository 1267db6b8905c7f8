"""Why did one run end as it did? The same rules serve scripts and scenarios."""

import re
import signal
from dataclasses import replace

from ..inside.events import (
    CacheCapped,
    ChildKilled,
    FutureRead,
    GpuGuard,
    HookFailed,
    KillSent,
    PytestStarted,
    Refused,
    Stalled,
    TestEnded,
    TestsCollected,
    UsageRefused,
)
from ..results.output import tidy
from ..results.run import Run, Sighting
from . import reports
from .blame import Question, blame, blame_message, lost_contact
from .causes import CAUSES, Kind
from .expectations import Raises, Stalls, WrongAnswer, mismatches
from .finding import Finding

TIMEOUT = "timeout"  # as a script's symptom, means a hang
_CANNOT_JUDGE = 125
_SURROUNDINGS = ("cpu-mode", "machine", "workbook")  # these spoil a run even if it carries on
_MORE_TELLING = ("cpu-mode", "machine", "no-model", "too-large", "no-miniature")  # of why our own code raised


def judge_run(run: Run, log: str, question: Question) -> Finding:
    if run.ending in ("aborted", "wrong-build"):
        return Finding(run.ending, run.detail)
    if run.status == -signal.SIGKILL:  # from outside, usually from the kernel when memory runs out
        return Finding("killed", run.detail)
    finding = reports.reconsider(_explain(run, log, question), run, question)
    raised_in_vllm = finding.failure is not None and finding.failure.owner == "vllm"
    finding = replace(finding, called=bool(run.calls) or raised_in_vllm)
    if (ours := run.first(HookFailed)) and finding.cause not in _MORE_TELLING:
        return Finding(blame_message(ours.detail, question) or "workbook", ours.detail, finding.failure)
    if run.has(Refused) and finding.cause != "passed":
        refused = ", ".join(each.what for each in run.all(Refused))
        is_excused = CAUSES[finding.cause].kind is Kind.NOT_VLLMS
        finding = replace(finding, cause=finding.cause if is_excused else "confined")
        finding = replace(finding, detail=f"{finding.detail} (refused: {refused})")
    if CAUSES[finding.cause].kind is Kind.NOT_VLLMS:
        return finding
    finding = _against_symptom(finding, log + reports.responses(run), question)
    if finding.cause == "passed":
        return finding
    if not finding.called and (finding.named or CAUSES[finding.cause].kind is Kind.VLLMS):
        return Finding("not-called", finding.detail, finding.failure)
    return finding


def lost_errors(run: Run) -> list[Sighting]:
    """Exceptions that ended a thread, a task or a worker, and that nobody asked for."""
    read = {future.key for future in run.all(FutureRead)}
    return [each for each in run.errors if each.fate == "lost" or (each.fate == "future" and each.key not in read)]


def is_the_scripts(error: Sighting) -> bool:
    return any(frame.owner == "script" for frame in error.failure.frames)


def _explain(run: Run, log: str, question: Question) -> Finding:
    ending = _ending(run, log, question)
    if ending.cause == "declined":
        return ending
    culprit = _culprit(run, question, has_failed=ending.cause != "passed")
    if culprit is None and ending.cause == "passed":
        return _spoiled(run, question, has_failed=False) or ending
    finding = ending if culprit is None else _blamed(culprit, run, log, question)
    if CAUSES[finding.cause].kind is Kind.NOT_VLLMS and finding.cause not in ("no-test-ran", "not-called"):
        return finding
    if finding.cause == "vllm-exception" and not run.has(TestsCollected):
        return finding
    # vLLM did not raise it, so anything else that went wrong may be the real cause.
    return _spoiled(run, question, has_failed=True) or _obstacle(run, finding) or finding


def _ending(run: Run, log: str, question: Question) -> Finding:
    """What the first process's end says by itself."""
    if run.ending == "hung":
        return Finding("hang", run.detail)
    if run.ending != "returned":
        return Finding("crash", run.detail)
    if not question.is_script:
        if stall := run.first(Stalled):
            return Finding("stall", stall.detail)
        if wrong := mismatches(question.expected, run.value):
            more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
            return Finding("wrong-answer", f"wrong answer: {wrong[0]}{more}")
        return Finding("passed", "the right answer")
    last_line = "".join(tidy(reports.without_the_servers_lines(log[-100_000:], run))[-1:])[:300]
    detail = f"exit status {run.value}{reports.failed_line(run)}"
    if last_line and run.value:
        detail += f" after: {last_line}"
    if run.value == _CANNOT_JUDGE:
        return Finding("declined", detail)
    if trouble := reports.server_trouble(run, question):
        return trouble
    if run.has(PytestStarted):
        results = {test.result for test in run.all(TestEnded)}
        if run.value in (0, 5) and "passed" not in results:
            return Finding("no-test-ran", "every test was skipped" if results else "it collected no test")
        if run.value != 0 and "failed" not in results:
            return Finding("no-test-ran", detail)
    return Finding("own-check" if run.value else "passed", detail)


def _culprit(run: Run, question: Question, has_failed: bool) -> Sighting | None:
    """The exception that the run's end comes down to, in whichever process it was raised."""
    lost = [each for each in lost_errors(run) if is_the_scripts(each)]
    if not has_failed:
        return next(iter(lost), None)
    own = [each for each in run.errors if each.fate == "fatal" and each.in_main]
    own.sort(key=lambda each: CAUSES[blame(each.failure, question)].kind is not Kind.VLLMS)  # of several tests
    first = next(iter(own), None) or (_given_up_on(run, question) if run.ending == "returned" else None)
    if first and first.failure.owner == "vllm" and not first.failure.is_wrapper:
        return first
    others = [each for each in run.errors if each not in own and not each.failure.is_wrapper]
    elsewhere = [each for each in others if each.fate == "fatal"] + lost
    if first and (first.failure.is_wrapper or lost_contact(first.failure)):
        elsewhere += [each for each in others if each.fate in ("lost", "logged", "printed") and each.failure.vllm_frame]
    return next(iter(elsewhere), first)


def _given_up_on(run: Run, question: Question) -> Sighting | None:
    """What the script caught last, if it called vLLM no more."""
    caught = [each for each in run.errors if each.fate == "caught" and each.calls_before == run.calls]
    if not caught:
        return None
    last = caught[-1]
    # Waiting for a server loses contact many times, and a handler for one kind of exception is a check.
    is_expected = (lost_contact(last.failure) and run.calls) or not last.is_broad
    return None if is_expected and blame(last.failure, question) == "accident" else last


def _blamed(error: Sighting, run: Run, log: str, question: Question) -> Finding:
    failure, cause = error.failure, blame(error.failure, question)
    if run.has(CacheCapped) and failure.owner == "vllm" and "KV cache" in failure.message:
        cause = "machine"
    elif failure.is_wrapper and cause not in ("cpu-mode", "machine"):
        cause = "crash" if "Fatal Python error" in log else "engine-vanished"
    elif error.test and cause in ("own-check", "accident") and (error.in_fixture or failure.owner == "library"):
        cause = "no-test-ran"
    elif cause == "own-check" and not error.calls_before:
        cause = "not-called"
    if cause == "value-refused":  # pydantic gives its reason after the first line
        return Finding(cause, f"{failure.type}: {failure.message[:400]}", failure)
    return Finding(cause, failure.summary, failure)


def _spoiled(run: Run, question: Question, has_failed: bool) -> Finding | None:
    """Trouble that is not vLLM's, anywhere in the run."""
    given_up = _given_up_on(run, question)
    for error in run.errors:
        cause = blame(error.failure, question)
        ended_something = error.fate == "fatal" and has_failed
        was_swallowed = error is given_up and error.is_broad
        if ended_something or was_swallowed:
            spoils = CAUSES[cause].kind is Kind.NOT_VLLMS
        elif error.fate == "logged" and has_failed:
            spoils = cause in (*_SURROUNDINGS, "missing-module")
        else:
            spoils = error.fate in ("fatal", "logged", "printed") and cause in _SURROUNDINGS
        if spoils:
            return Finding(cause, error.failure.summary, error.failure)
    return None


def _obstacle(run: Run, finding: Finding) -> Finding | None:
    """What stood in a failed run's way, and raised no exception."""
    if finding.cause == "vllm-exception":
        return None
    kills = {kill.pid for kill in run.all(KillSent)}
    if 0 not in kills and {child.pid for child in run.all(ChildKilled)} - kills:
        return Finding("killed", f"a child got SIGKILL, perhaps for lack of memory: {finding.detail}", finding.failure)
    exited = (finding.failure is None and run.value == 2) or (finding.failure and finding.failure.type == "SystemExit")
    for refusal in run.all(UsageRefused):
        if exited or not refusal.in_main:
            return Finding(_cause_of_refusal(refusal), refusal.message)
    for guard in run.all(GpuGuard):
        if guard.calls_before == run.calls:
            return Finding("needs-gpu", f"line {guard.line} takes another way without one: {finding.detail}")
    if run.starting_engine and finding.cause == "own-check":
        return replace(finding, cause="engine-not-ready")
    return None


def _cause_of_refusal(refusal: UsageRefused) -> str:
    if not refusal.has_engine_options or refusal.message.startswith("the following arguments are required"):
        return "usage"
    return "interface" if refusal.message.startswith("unrecognized arguments") else "value-refused"


def _against_symptom(finding: Finding, log: str, question: Question) -> Finding:
    symptom, failure = question.symptom, finding.failure
    if isinstance(symptom, Raises):
        frame = failure and failure.vllm_frame
        named = bool(failure and frame and (failure.type, frame.function) == (symptom.type, symptom.at))
        return replace(finding, named=named and finding.cause != "accident")
    if isinstance(symptom, WrongAnswer | Stalls):
        return replace(finding, named=finding.cause == ("stall" if isinstance(symptom, Stalls) else "wrong-answer"))
    if symptom == TIMEOUT:
        return replace(finding, named=finding.cause == "hang")
    if symptom is None:
        return finding
    if failure and finding.cause == "accident" and not re.search(symptom, f"{failure.type}: {failure.message}"):
        # The symptom does not name it. A match in the output may only be a banner, or the traceback's source line.
        return finding if _search(symptom, [log]) else replace(finding, named=False)
    if line := _search(symptom, [log, "" if finding.cause == "passed" else finding.detail]):
        if failure:
            return replace(finding, named=True)
        return replace(finding, cause="symptom-printed", detail=f"the output has: {line}", named=True)
    if finding.cause == "passed" and re.search(r"^\[\.\.\. \d+ bytes left out", log, re.MULTILINE):
        return Finding("output-too-long", "its middle was dropped")
    return finding if finding.cause == "hang" else replace(finding, named=False)


def _search(symptom: str, texts: list[str]) -> str | None:
    for text in texts:
        if found := re.search(symptom, text, re.MULTILINE):
            start = text.rfind("\n", 0, found.start()) + 1
            return text[max(start, found.start() - 100) :].partition("\n")[0][:300] or found[0]
    return None
