"""The part of a run's output that is about the defect, without vLLM's start-up."""

import re

from ..inside.observe.tracebacks import ESCAPES
from ..report.cards import brief
from ..results.failures import Failure
from ..results.output import tidy
from ..results.result import ArmRecord

PYTEST_SUMMARY = re.compile(r"^=+ (\d+ \w+.* in [\d.]+s.*?) =+$", re.MULTILINE)
# For output that cannot be traced to its writer. vLLM's processes and loggers mark their lines.
_LOGGED = re.compile(
    r"\([^()]*pid=\d+\)|(DEBUG|INFO|WARNING|ERROR)\b|\[?[WIE]\d{3,4} |\[rank|\[transformers\]|\[Gloo\]|\W*$"
    r"|Loading |Fetching |Failed to import from vllm|\S+: \w*Warning: |\s*warnings?\.warn|\s*% Total|\s+Dload"
    r"|platform linux|rootdir:|configfile:|plugins:|asyncio:|collect(ing|ed) |cachedir|=+ (test session|warnings)"
)
_PYTEST_FRAME = re.compile(r'^  File "[^"\n]*/(_pytest|pluggy)/[^"\n]*", line .*\n(    .*\n)*', re.MULTILINE)


def printed(arm: ArmRecord, log: str) -> list[str]:
    if arm.printed is not None:
        return arm.printed
    lines = _PYTEST_FRAME.sub("", ESCAPES.sub("", log)).splitlines()
    return tidy("\n".join(line for line in lines if not _LOGGED.match(line)))[-30:]


def output(arm: ArmRecord, log: str) -> list[str]:
    """What the script printed, each response, and the exception."""
    answers = [
        f"{each.method} {each.path} answered {each.status}: {each.response.strip()[:300]}" for each in arm.exchanges
    ]
    traceback = _traceback(arm.failure) if arm.failure and arm.outcome != "healthy" else []
    lines = printed(arm, log)
    return [*answers[-3:], *lines, *([] if "Traceback (most recent call last):" in lines else traceback)]


def in_short(arm: ArmRecord, log: str) -> list[str]:
    """At most four lines."""
    summary, last = PYTEST_SUMMARY.findall(log)[-1:], [line[:160] for line in (arm.printed or [])[-2:]]
    if arm.outcome != "healthy":
        frame = arm.failure and arm.failure.vllm_frame
        places = [f"  at {frame}"] if frame else [f"  in {test}" for test, state in arm.tests if state == "failed"]
        before = [] if summary else [line for line in last if line not in arm.detail]
        return [*before, arm.detail.replace("\n", " ")[:400], *places[:1], *summary]
    if summary:
        return summary
    if arm.value is not None:
        if not isinstance(arm.value, dict):
            return [f"The right answer: {brief(arm.value)[:200]}"]
        answers = list(arm.value.items())[:2]
        return ["The right answers:", *(f"  {name}: {brief(value)[:120]}" for name, value in answers)]
    answered = [f"{each.method} {each.path} answered {each.status}" for each in arm.exchanges[-1:]]
    return [*answered, *(line[:160] for line in printed(arm, log)[-2:]), "exit status 0"]


def telling(arms: list[ArmRecord], role: str) -> ArmRecord | None:
    """The arm of this role that the verdict most rests on."""
    order = ["symptom", "other-failure", "could-not-run", "healthy"]
    return min((arm for arm in arms if arm.role == role), key=lambda arm: order.index(arm.outcome), default=None)


def _traceback(failure: Failure) -> list[str]:
    frames = [
        frame for frame in failure.frames if frame.owner != "workbook" and not re.search("_pytest/|pluggy/", frame.file)
    ]
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        lines += [f'  File "{frame.file}", line {frame.line}, in {frame.function}', f"    {frame.code}"]
    return [*lines, *f"{failure.type}: {failure.message}".rstrip(": ").splitlines()[:20]]
