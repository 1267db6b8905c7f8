"""Gives one run its outcome. Pure: no files, no processes."""

import re
import signal
from typing import Any

from .expectations import Raises, Stalls, Symptom, WrongAnswer, mismatches
from .result import Outcome
from .runner.failures import Failure
from .runner.run import Run

_MACHINE_TROUBLE = re.compile(
    "No space left on device|Disk quota exceeded|File too large|Too many open files|Address already in use"
    "|MemoryError|out of memory|(Cannot|can't) allocate memory|Free memory on device"
)
_MAY_OBJECT = (["<scenario>"], ["vllm_workbook/inside/server.py"])  # their assertions are about vLLM
_NO_KERNEL = re.compile(r"'_OpNamespace' '\w+' object has no attribute|Could not run '\w+::|no CPU stand-in")


def judge(run: Run, expected: Any, symptom: Symptom, hang_counts: bool) -> tuple[Outcome, str]:
    """`hang_counts` says that other arms ended well inside the limit, so a hang is not just a slow machine."""
    if run.failure is not None and run.ending == "raised":
        return _judge_failure(run.failure, symptom)
    if run.ending != "returned":
        return judge_abrupt_end(run, hang_counts), run.detail
    if stalls := run.events.get("stall"):
        return "symptom" if isinstance(symptom, Stalls) else "other-failure", stalls[0]
    if wrong := mismatches(expected, run.value):
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        return "symptom" if isinstance(symptom, WrongAnswer) else "other-failure", f"wrong answer: {wrong[0]}{more}"
    return "healthy", "the right answer"


def judge_abrupt_end(run: Run, hang_counts: bool) -> Outcome:
    if run.ending == "hung":
        return "other-failure" if hang_counts else "could-not-run"
    # SIGKILL comes from outside, usually from the kernel when memory runs out.
    return "other-failure" if run.ending == "died" and run.status != -signal.SIGKILL else "could-not-run"


def is_our_trouble(failure: Failure) -> bool:
    """Whether the machine or the workbook's CPU mode caused it, and so it says nothing about vLLM."""
    text = f"{failure.type}: {failure.message}"
    return bool(_MACHINE_TROUBLE.search(text) or is_missing_kernel(text))


def is_missing_kernel(text: str) -> bool:
    return bool(_NO_KERNEL.search(text))


def summarise(failure: Failure) -> str:
    frame = failure.vllm_frame
    return f"{str(failure)[:300]} in {frame.function}" if frame else str(failure)[:300]


def _judge_failure(failure: Failure, symptom: Symptom) -> tuple[Outcome, str]:
    known = [frame.file for frame in failure.frames if frame.file.startswith(("vllm/", "vllm_workbook/", "<scenario>"))]
    in_vllm = bool(known) and known[-1].startswith("vllm/")
    scenario_objects = (
        failure.is_wrapper or failure.is_http_error or (failure.type == "AssertionError" and known[-1:] in _MAY_OBJECT)
    )
    if is_our_trouble(failure) or not (in_vllm or scenario_objects):
        return "could-not-run", str(failure)[:300]
    frame = failure.vllm_frame
    matches = isinstance(symptom, Raises) and frame and (failure.type, frame.function) == (symptom.type, symptom.at)
    return "symptom" if matches else "other-failure", summarise(failure)
