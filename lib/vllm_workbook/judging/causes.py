"""Whose doing a run's end is, and why a verdict is withheld. Other code reads the codes, never the words."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..results.failures import Failure
from .question import Question


class Kind(enum.Enum):
    """Where several rules hold for a run, the kind that comes first here decides."""

    NOT_VLLMS = "It says nothing about vLLM"
    UNPROVEN = "In doubt: it is the symptom only if `--symptom` names it, or if the fix cures it"
    VLLMS = "vLLM's doing"
    HEALTHY = "Healthy"
    NO_EVIDENCE = "Of a verdict: evidence is missing"


@dataclass(frozen=True)
class Cause:
    code: str
    meaning: str
    next_step: str = ""
    of_a_run: Callable[[Any], object] | None = None  # given the run's `Facts`, something true, or the detail to show
    of_an_exception: Callable[[Failure, Question], bool] | None = None


MISSING_EVIDENCE = [
    Cause("stopped", "the run stopped early", "Remove that obstacle, and run it again."),
    Cause("lacks-feature", "the release lacks the feature", "Choose a later release."),
    Cause("no-stock-arm", "no stock arm ran", "Run one."),
    Cause("no-control", "no control ran", "Add one: the scenario with its trigger taken away."),
    Cause("control-failed", "a control fails on stock", "Mend the control, or what it is expected to give."),
    Cause("other-failure", "stock fails in another way", "Remove that failure, or name it as the symptom."),
    Cause("no-trigger", "the trigger was not reached", "Change the stock arm until it reaches the trigger."),
    Cause(
        "left-out", "a part was left out", "Make the script run this part, or check for that outcome if it is right."
    ),
    Cause("unpaired", "stock and fixed had different inputs", "Run both arms again, with the same inputs."),
    Cause(
        "not-built",
        "the fix changes compiled code that did not run",
        "Build each state in its own working tree and run on a GPU, or give only the Python changes as --patch.",
    ),
    Cause(
        "shared-file",
        "one run read what another wrote",
        "Delete that file, and keep such files in a folder from tempfile.mkdtemp().",
    ),
    Cause(
        "less-was-tried",
        "the fixed arm tried less than stock",
        "Find out why the fix has that effect. If it is right, make the script check for it.",
    ),
    Cause(
        "new-traceback",
        "the fix brings a new exception",
        "Mend the fix. If the exception is meant, catch its exact type, and do not print its traceback.",
    ),
    Cause("no-reach", "no changed line ran", "Check that this is the right patch, and that the script reaches it."),
    Cause(
        "no-reversal",
        "stock did not fail again",
        "If the failure comes and goes, give --repeat 20. Otherwise look for what one run leaves for the next.",
    ),
    Cause("too-few-runs", "the counts could be chance", "Run both arms more often, with --repeat."),
    Cause(
        "upstream-undecided", "vLLM's own tests could not be compared", "Name tests that run here, or raise --timeout."
    ),
]
