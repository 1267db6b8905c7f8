"""What an arm's processes report to the host. Each event is written at once, so that it survives a crash."""

import functools
import json
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

EVENTS_FILE = "WORKBOOK_EVENTS"

# What became of an exception. "fatal" ended a process or a test, and "lost" a thread, a task or a worker.
# A "future" holds it until someone asks. "printed" is known only from the log.
# One "in the fix" was raised by a changed line, whatever then became of it.
# "harmless" was logged as a warning, or came from a process that the run had told to stop.
Fate = Literal["fatal", "lost", "future", "logged", "caught", "printed", "harmless", "in the fix"]


def emit(event: tuple[Any, ...]) -> None:
    path = os.environ.get(EVENTS_FILE)
    if path is None:
        return
    line = json.dumps([type(event).__name__, event]) + "\n"
    # One appending write keeps the lines of different workers apart.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


@functools.lru_cache(maxsize=None, typed=True)
def disclose(event: tuple[Any, ...]) -> None:
    """Report it once from each process."""
    emit(event)


def record(name: str, value: Any) -> None:
    """Keep a value for the notebook, even if the scenario then raises.

    Args:
        name: Where the notebook finds it. `arm.records[name]` lists the values in order.
        value: Any JSON data.
    """
    emit(Recorded(name, value))


def precondition(claim: str, held: object) -> None:
    """Say whether the trigger was reached. A healthy run that never reached it proves nothing.

    Args:
        claim: Words that complete "it was seen that ...".
        held: True if the engine really did that. Read it from the engine or the trace, not from the arguments.
    """
    emit(Precondition(claim, bool(held)))


# From a scenario


class Recorded(NamedTuple):
    name: str
    value: Any


class Precondition(NamedTuple):
    claim: str
    held: bool


class Stalled(NamedTuple):
    detail: str


# What ran


class BuildSeen(NamedTuple):
    version: str
    device: str
    package: str
    hashes: dict[str, str | None]  # of the patched files
    versions: dict[str, str]  # of Python and the main libraries


class VllmCalled(NamedTuple):
    file: str = ""


class EngineStart(NamedTuple):
    device: str
    tensor_size: int
    pipeline_size: int
    finished: bool
    blocks: int = 0  # if the run chose the size of its pool


class LineRan(NamedTuple):
    file: str
    line: int  # 0 for a file that is watched only for being loaded


class LibrariesImported(NamedTuple):
    trail: list[Any]  # without vLLM's own modules, and with the variables that vLLM set


class VariableSet(NamedTuple):
    """By the script's own code."""

    name: str


class FileBorrowed(NamedTuple):
    """The run read a file that an earlier run wrote."""

    path: str
    digest: str


class LogWritten(NamedTuple):
    """The run appended to this file."""

    path: str


class LogRead(NamedTuple):
    """...and read it too."""

    path: str


class NeighbourRead(NamedTuple):
    name: str  # relative to the script's folder


class UntrackedRead(NamedTuple):
    name: str


# What went wrong


class Refused(NamedTuple):
    """What confinement kept from the run."""

    what: str


class ErrorSeen(NamedTuple):
    failure: dict[str, Any]
    fate: Fate
    in_main: bool
    is_broad: bool = False  # caught by a handler that takes any exception
    test: str = ""
    in_fixture: bool = False
    key: str = ""  # of a future
    calls_before: int = 0  # the host counts these
    is_refusal: bool = False


class FutureRead(NamedTuple):
    key: str


class UsageRefused(NamedTuple):
    message: str
    has_engine_options: bool
    in_main: bool


class ChildKilled(NamedTuple):
    pid: int


class KillSent(NamedTuple):
    pid: int  # 0 for a whole group


class ChildExited(NamedTuple):
    status: str


# What the workbook changed, or failed at


class SeamUsed(NamedTuple):
    name: str


class StandInUsed(NamedTuple):
    name: str


class Overridden(NamedTuple):
    what: str


class TakenAway(NamedTuple):
    feature: str


class CacheCapped(NamedTuple):
    """The machine's memory, and not the model, set the size of the KV cache."""


class HookFailed(NamedTuple):
    detail: str


class CanaryFailedAlike(NamedTuple):
    """The host adds this to a run whose engine did not start, if a known-good one fails in the same way."""


class TraceFailed(NamedTuple):
    detail: str


# The path through the user's own code. A step's key is its file, line and column.


class Step(NamedTuple):
    """What the source says of a statement, a loop, or one side of a conditional expression."""

    key: str
    block: str = ""  # the first step of its block
    anchor: str = ""  # the step that a healthy run must still pass: itself, or the one that decides whether it runs
    branch: str = ""  # the `if` or `try` that it depends on
    in_handler: bool = False
    loops: list[str] = []  # noqa: RUF012 - those around it or in it, if they look at their items
    is_due: bool = False  # a check that a healthy run of its block makes, or a loop over such checks
    can_fail: bool = False
    is_void: bool = False  # an assert that is always true
    words: list[str] = []  # noqa: RUF012 - those of its string literals
    first_round: str = ""  # of a loop: the step that shows it to have had an item


class Outlined(NamedTuple):
    steps: list[Step]


class StepRan(NamedTuple):
    key: str


class LoopWasEmpty(NamedTuple):
    key: str


class Stumbled(NamedTuple):
    """A check failed, or the script caught an exception."""

    steps: Sequence[str]  # from the outermost
    how: str  # "check", "expected" or "accident"
    summary: str


class Recovered(NamedTuple):
    """The step that stumbled was tried until it worked, or was meant to fail."""

    key: str
    how: str


class Exited(NamedTuple):
    steps: tuple[str, ...]
    has_failed: bool
    by_vllm: bool


class SymptomPrinted(NamedTuple):
    steps: tuple[str, ...]
    text: str


class Printed(NamedTuple):
    """A line that the script's own code printed."""

    line: str


class GpuGuard(NamedTuple):
    line: int
    calls_before: int = 0  # the host counts these


# A shell script. watch.bash writes these.


class CommandMissing(NamedTuple):
    name: str


class CommandRan(NamedTuple):
    line: int
    text: str


class StatusRead(NamedTuple):
    """The script looked at the status of the command that failed on this line."""

    line: int


class CommandFailed(NamedTuple):
    line: int
    status: int
    name: str


class CurlEnded(NamedTuple):
    status: int


# A server, and the model behind it


class ServerSeen(NamedTuple):
    state: Literal["listening", "never started", "lost"]


class Exchanged(NamedTuple):
    method: str
    path: str
    request: str
    status: int  # for a stream that ends in an error, that error's code
    response: str


class ReplyGiven(NamedTuple):
    state: Literal["begun", "cut short", "refused"]


class MiniatureUsed(NamedTuple):
    model: str
    description: str


class ModelNamed(NamedTuple):
    name: str


class ModelRefused(NamedTuple):
    cause: Literal["no-model", "too-large", "no-miniature"]
    why: str


class PackageMissing(NamedTuple):
    why: str


# pytest


class PytestStarted(NamedTuple):
    pass


class TestsCollected(NamedTuple):
    number: int


class TestStarted(NamedTuple):
    test: str


class TestEnded(NamedTuple):
    test: str
    result: str


class TestRaised(NamedTuple):
    test: str
    failure: dict[str, Any]


class TestReturned(NamedTuple):
    test: str


class TestReplaced(NamedTuple):
    name: str
