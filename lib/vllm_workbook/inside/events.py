"""What an arm's processes report to the host. Each event is written at once, so that it survives a crash."""

import functools
import json
import os
from typing import Any, Literal, NamedTuple

EVENTS_FILE = "WORKBOOK_EVENTS"

# What became of an exception. "fatal" ended a process or a test, and "lost" a thread, a task or a worker.
# A "future" holds it until someone asks. "printed" is known only from the log.
# "harmless" was logged as a warning, or came from a process that the run had told to stop.
Fate = Literal["fatal", "lost", "future", "logged", "caught", "printed", "harmless"]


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
    pass


class EngineStart(NamedTuple):
    device: str
    tensor_size: int
    pipeline_size: int
    finished: bool


class LineRan(NamedTuple):
    file: str
    line: int  # 0 for a file that is watched only for being loaded


class LibrariesImported(NamedTuple):
    modules: list[str]


class FileBorrowed(NamedTuple):
    """The run read a file that an earlier run wrote."""

    path: str
    digest: str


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


class TraceFailed(NamedTuple):
    detail: str


# A script's own checks


class ChecksFound(NamedTuple):
    can_fail: bool = True
    asserts: int = 0


class CheckSeen(NamedTuple):
    state: Literal["due", "passed", "failed", "always true"]
    line: int


class GpuGuard(NamedTuple):
    line: int
    calls_before: int = 0  # the host counts these


# A shell script. watch.bash writes these.


class CommandMissing(NamedTuple):
    name: str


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
