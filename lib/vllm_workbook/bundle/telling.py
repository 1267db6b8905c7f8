"""The part of a run's output that is about the defect, without vLLM's start-up."""

import json
import re
from collections.abc import Collection
from typing import Any

from ..report.cards import brief
from ..results.failures import Failure
from ..results.output import unlogged
from ..results.result import ArmRecord

PYTEST_SUMMARY = re.compile(r"^=+ (\d+ \w+.* in [\d.]+s.*?) =+$", re.MULTILINE)
_LONGEST_RESPONSE = 1500
_PYTEST_FRAME = re.compile(r'^  File "[^"\n]*/(_pytest|pluggy)/[^"\n]*", line .*\n(    .*\n)*', re.MULTILINE)


def printed(arm: ArmRecord, log: str) -> list[str]:
    if arm.printed is not None:
        return arm.printed
    return unlogged(_PYTEST_FRAME.sub("", log))[-30:]


def output(arm: ArmRecord, log: str) -> list[str]:
    """What the script printed, each response, and the exception."""
    answers = [f"{each.method} {each.path} answered {each.status}: {_gist(each.response)}" for each in arm.exchanges]
    traceback = _traceback(arm.failure) if arm.failure and arm.outcome != "healthy" else []
    lines = printed(arm, log)
    return [*answers[-3:], *lines, *([] if "Traceback (most recent call last):" in lines else traceback)]


def in_short(arm: ArmRecord, log: str, elsewhere: Collection[str] = ()) -> list[str]:
    """At most four lines. Those that the other arm printed too, `elsewhere`, tell least."""
    lines = printed(arm, log)
    last = [line[:160] for line in ([line for line in lines if line not in elsewhere] or lines)[-2:]]
    summary = PYTEST_SUMMARY.findall(log)[-1:]
    if arm.cause == "symptom-printed" and arm.printed and any(line in arm.detail for line in last):
        return last
    if arm.outcome != "healthy":
        frame = arm.failure and arm.failure.vllm_frame
        places = [f"  at {frame}"] if frame else [f"  in {test}" for test, state in arm.tests if state == "failed"]
        before = [] if summary or arm.printed is None else [line for line in last if line not in arm.detail]
        return [*before, arm.detail.replace("\n", " ")[:400], *places[:1], *summary]
    if summary:
        return summary
    if arm.value is not None:
        if not isinstance(arm.value, dict):
            return [f"The right answer: {brief(arm.value)[:200]}"]
        answers = list(arm.value.items())[:2]
        return ["The right answers:", *(f"  {name}: {brief(value)[:120]}" for name, value in answers)]
    answered = [f"{each.method} {each.path} answered {each.status}" for each in arm.exchanges[-1:]]
    return [*answered, *last, "exit status 0"]


def telling(arms: list[ArmRecord], role: str) -> ArmRecord | None:
    """The arm of this role that the verdict most rests on."""
    order = ["symptom", "other-failure", "could-not-run", "healthy"]
    return min((arm for arm in arms if arm.role == role), key=lambda arm: order.index(arm.outcome), default=None)


def _gist(response: str) -> str:
    """A completion's choices, without the ids and the empty fields that would crowd them out."""
    try:
        parts = [json.loads(part) for part in re.findall(r"(?m)^data: (\{.*)", response) or [response]]
        choices = [_without_empty_fields(choice) for part in parts for choice in part["choices"]]
    except (ValueError, KeyError, TypeError):
        return " ".join(response[:_LONGEST_RESPONSE].split())
    return " ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)[:_LONGEST_RESPONSE]


def _without_empty_fields(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_empty_fields(each) for key, each in value.items() if each or key == "arguments"}


def _traceback(failure: Failure) -> list[str]:
    frames = [
        frame for frame in failure.frames if frame.owner != "workbook" and not re.search("_pytest/|pluggy/", frame.file)
    ]
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        lines += [f'  File "{frame.file}", line {frame.line}, in {frame.function}', f"    {frame.code}"]
    return [*lines, *f"{failure.type}: {failure.message}".rstrip(": ").splitlines()[:20]]
