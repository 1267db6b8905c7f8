"""What the probes in the user's code call."""

import itertools
import operator
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from ..events import Exited, GpuGuard, LoopWasEmpty, Recovered, StepRan, Stumbled, disclose, emit
from ..observe.calls import await_call
from ..observe.errors import is_deliberate, report
from ..observe.steps import callers, spans, steps_of
from ..order import order

_FLOW = (StopIteration, StopAsyncIteration, AttributeError, LookupError)
statuses: set[str] = set()  # the steps that return a failing exit status
_ran: set[str] = set()
_flags: dict[str, bool] = {}
_standing: dict[str, str] = {}  # the steps that have stumbled, each with how
_in_attempt: dict[str, set[str]] = {}  # those that a `try` in a waiting loop has seen stumble
_failed_attempts: set[str] = set()
_handled: set[int] = set()  # the ids of exceptions, which we must not keep alive


def step(key: str) -> bool:
    _ran.add(key)
    emit(StepRan(key))
    return True


def each(key: str, items: Iterable[Any]) -> Iterator[Any]:
    """The same items. It is made of built-in iterators, so that no frame of ours enters a traceback."""
    rest, rounds = itertools.chain(items), []

    def begin(item: Any) -> Any:
        rounds.append(f"{key}+" in _ran or step(f"{key}+"))
        return item

    def end() -> None:
        if not rounds:
            disclose(LoopWasEmpty(key))

    if key not in _ran:
        step(key)
    return itertools.chain(map(begin, itertools.islice(rest, 1)), rest, iter(end, None))


def each_pair(key: str, *lists: Iterable[Any]) -> Iterator[Any]:
    """`zip` stops at the shortest, and the rest of the others is never looked at."""
    longest, rounds = max(len(each) if isinstance(each, list | tuple) else 0 for each in lists), itertools.count()

    def end() -> None:
        if next(rounds) < longest:
            disclose(LoopWasEmpty(key))

    counted = zip(zip(*lists, strict=False), rounds, strict=False)
    return itertools.chain(each(key, map(operator.itemgetter(0), counted)), iter(end, None))


def raised(attempt: str) -> None:
    """An exception is leaving a function, or the body of a `try`."""
    error = sys.exc_info()[1]
    assert error is not None
    _handled.discard(id(error))
    steps = steps_of(error.__traceback__)
    if attempt:
        _failed_attempts.add(attempt)
        _in_attempt.setdefault(attempt, set()).update(steps[-1:])
    if isinstance(error, SystemExit):
        exits(steps, error.code, _is_from_vllm(error))
        if not error.code:
            leaving(error.__context__)
    if _is_a_failed_check(error):
        _stumble(steps, error, "check")


def tried(attempt: str) -> None:
    """To try until it works is healthy."""
    if attempt in _failed_attempts:
        _failed_attempts.discard(attempt)
        return
    for key in _in_attempt.pop(attempt, ()):
        _recover(key)


def caught(key: str, demands: bool, decides: bool, leaves: bool, kinds: Any = BaseException) -> None:
    error = sys.exc_info()[1]
    assert error is not None
    _handled.add(id(error))
    steps, is_broad = steps_of(error.__traceback__), issubclass(Exception, kinds)
    if isinstance(error, Exception) and (is_broad or leaves):
        report(error, "caught", is_broad=is_broad, is_refusal=_is_a_refusal(error))
        await_call()
    if demands and steps:
        _recover(steps[-1])
    if demands or not _is_a_failed_check(error):
        is_named = not is_broad and isinstance(error, SystemExit)
        is_expected = demands or is_named or (_is_a_refusal(error) and (decides or not is_broad))
        _stumble(steps, error, "expected" if is_expected else "accident")


def offered(key: str, demands: bool, kinds: tuple[Any, ...]) -> None:
    """An exception has reached `pytest.raises` or its like."""
    classes = tuple(kind for kind in kinds if isinstance(kind, type | tuple))
    if isinstance(sys.exc_info()[1], classes):
        caught(key, demands, decides=False, leaves=False, kinds=classes)


def exits(steps: list[str], status: object, by_vllm: bool) -> None:
    disclose(Exited(tuple(steps), bool(status), by_vllm))


def leaving(error: BaseException | None = None) -> None:
    """The run goes on, or ends well, although this exception was on its way out."""
    error = error or sys.exc_info()[1]
    if isinstance(error, Exception) and id(error) not in _handled and steps_of(error.__traceback__):
        _handled.add(id(error))
        report(error, "fatal")


def dropped(key: str, result: object) -> None:
    """False is a failure. So is an exit status, from a function that has `return 1`."""
    if result is False or (type(result) is int and result and any(step in _ran for step in statuses)):
        disclose(Stumbled((key,), "check", f"it found {result!r}, and nothing reads that"))


def believed(key: str, is_bare: bool, value: object) -> None:
    """A list of findings is true whatever they are, and `all` sees neither a dict's values nor inside a pair."""
    items = list(value) if isinstance(value, list | tuple) else []
    pairs = [] if is_bare else [each for item in items if isinstance(item, list | tuple) for each in item]
    findings = list(value.values()) if isinstance(value, dict) else items if is_bare else []
    if any(each is False for each in pairs) or (all(isinstance(each, bool) for each in findings) and False in findings):
        disclose(Stumbled((key,), "check", "a False is among the findings, and the check does not look at it"))


def flagged(key: str, name: str, value: object) -> None:
    if isinstance(value, bool) and _flags.setdefault(name, value) != value:
        disclose(Stumbled((key,), "check", "the rounds of a loop disagree, and only the last one counts"))


def forgive_the_last_check() -> None:
    """Its test is marked as one that fails."""
    for key in [key for key, how in _standing.items() if how == "check"][-1:]:
        _recover(key)


def guarded(line: int) -> None:
    emit(GpuGuard(line))
    await_call()


def _stumble(steps: list[str], error: BaseException, how: str) -> None:
    if steps and _standing.get(steps[-1]) not in (how, "check"):
        _standing[steps[-1]] = how
        emit(Stumbled(steps, how, f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")[:300]))


def _recover(key: str) -> None:
    if how := _standing.pop(key, None):
        emit(Recovered(key, how))


def _files_of(error: BaseException) -> list[str]:
    return [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]


def _is_from_vllm(error: BaseException) -> bool:
    inner = itertools.takewhile(lambda file: file not in spans, reversed(_files_of(error)))
    return any(file.startswith(f"{order.package}/") for file in inner)


def _is_a_failed_check(error: BaseException) -> bool:
    if _is_from_vllm(error):
        return False
    if isinstance(error, AssertionError) or type(error).__name__ == "Failed":
        return True
    if isinstance(error, SystemExit):
        return bool(error.code) and "argparse" not in _files_of(error)[-1]
    # What the user's code raises while a library or vLLM calls it is a planted fault, or a part of some protocol.
    files = _files_of(error)
    is_planted = any(frame.f_code.co_filename.startswith(f"{order.package}/") for frame in callers())
    is_own = is_deliberate(error) and all(file in spans for file in files) and not is_planted
    return is_own and isinstance(error, Exception) and not isinstance(error, _FLOW) and not error.__context__


def _is_a_refusal(error: BaseException) -> bool:
    """vLLM, or its server, said no on purpose."""
    status = getattr(getattr(error, "response", error), "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and 400 <= status < 500:
        return True
    on_purpose = is_deliberate(error) and _files_of(error)[-1].startswith(f"{order.package}/")
    is_a_slip = isinstance(error, AssertionError | ImportError)
    return _is_from_vllm(error) and not is_a_slip and (on_purpose or isinstance(error, ValueError | SystemExit))


PROBES = {
    "steps": _ran,
    "step": step,
    "each": each,
    "each_pair": each_pair,
    "believed": believed,
    "raised": raised,
    "tried": tried,
    "caught": caught,
    "offered": offered,
    "leaving": leaving,
    "guarded": guarded,
    "dropped": dropped,
    "flagged": flagged,
}
