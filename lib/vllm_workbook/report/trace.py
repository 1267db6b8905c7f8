"""A trace as a pandas frame, and questions about it. docs/trace.md describes the columns."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ..errors import InputError
from ..inside.engine.invariants import Row, Violation, by_step, find_violations
from ..inside.engine.tracer import read_rows
from ..inside.words import counted
from .cards import Card, note, table

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = (
    *("step", "request", "state", "scheduled", "computed", "blocks", "writes", "cache_hits", "adapter"),
    *("granted", "preempted", "preemptions", "arrival"),
    *("free_blocks", "pool_blocks", "token_budget", "unfinished", "active_adapters", "engine"),
)
_COMPARED = ("state", "scheduled", "computed", "cache_hits", "blocks", "adapter", "preemptions")
_MOST_SHOWN = 10


class Traced(Protocol):
    @property
    def trace(self) -> "DataFrame": ...


def empty_trace() -> "DataFrame":
    import pandas

    return pandas.DataFrame(columns=list(COLUMNS))


def read_trace(path: str | Path) -> "DataFrame":
    """Read a stored trace into a pandas frame, with a row for each request in each step.

    Args:
        path: A `.trace.jsonl` file from a result folder's logs/.
    """
    import pandas

    try:
        return pandas.DataFrame(read_rows(Path(path).expanduser()), columns=list(COLUMNS))
    except OSError as error:
        raise InputError(f"Cannot read the trace {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a trace, or is damaged.") from None


def rows_in(source: "Traced | DataFrame") -> list[Row]:
    frame: Any = source if hasattr(source, "columns") else getattr(source, "trace", None)
    if frame is None or not set(COLUMNS) <= set(frame.columns):
        raise InputError(f"Give an arm that ran with trace=True, or its whole trace, not {source!r:.80}.")
    return list(frame.to_dict("records"))


def rows_for(rows: list[Row], request: str) -> list[Row]:
    return [row for row in rows if row["request"] == request]


def is_stuck(rows: list[Row]) -> bool:
    """Whether the request's last steps passed without it. One that is refused lasts a single step."""
    return len(rows) > 1 and not rows[-1]["scheduled"]


class Violations(list[Violation]):
    """Each has a `step`, the `invariant` that is broken, and a `detail`."""

    steps = 0

    def card(self) -> Card:
        if not self:
            if not self.steps:
                return note("There is no scheduler step to check.")
            return note(
                f"Every invariant holds in {'the only step' if self.steps == 1 else f'all {self.steps} steps'}."
            )
        rows = [{"Step": v.step, "Broken invariant": v.invariant, "How": v.detail} for v in self[:_MOST_SHOWN]]
        broken_steps = len({violation.step for violation in self})
        caption = f"An invariant breaks at {broken_steps} of {counted(self.steps, 'step')}"
        if len(self) > _MOST_SHOWN:
            caption += f". These are the first {_MOST_SHOWN} of {len(self)} cases"
        return table(rows, caption)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self.card().text)  # or IPython would print the list

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return self.card()._repr_mimebundle_()


def invariants(trace: "Traced | DataFrame") -> Violations:
    """Check a trace against the rules that hold for any healthy engine.

    Args:
        trace: An arm that ran with `trace=True`, or its trace.

    Returns:
        The broken rules in order, each with `step`, `invariant` and `detail`. It is empty if all hold.
    """
    rows = rows_in(trace)
    found = Violations(find_violations(rows))
    found.steps = len({row["step"] for row in rows})
    return found


@dataclass(frozen=True)
class Difference:
    """False if the runs never part. Each change is what it is about, its stock value, and its fixed value."""

    step: int | None
    changes: list[tuple[str, Any, Any]]
    _otherwise: str = "The two runs take the same steps."

    def __repr__(self) -> str:
        return self.card().text

    def __bool__(self) -> bool:
        return self.step is not None

    def card(self) -> Card:
        rows = [{"": what, "stock": str(old), "fixed": str(new)} for what, old, new in self.changes[:_MOST_SHOWN]]
        return table(rows, f"The runs part at step {self.step}") if self else note(self._otherwise)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return self.card()._repr_mimebundle_()


def first_difference(stock: "Traced | DataFrame", fixed: "Traced | DataFrame") -> Difference:
    """Find the first step at which two runs part. Requests are paired by order of arrival, not by name.

    Args:
        stock: An arm that ran with `trace=True`, or its trace.
        fixed: Another, to compare it with.

    Returns:
        The `step` and its `changes`. It is false if the runs never part.
    """
    runs = by_step(rows_in(stock)), by_step(rows_in(fixed))
    if not all(runs):
        return Difference(None, [], "There are no two traces to compare.")
    for old, new in zip_longest(*runs):
        if old is None or new is None:
            states = ("has ended", "goes on") if old is None else ("goes on", "has ended")
            return Difference((old or new)[0]["step"], [("the run", *states)])
        if changes := _changes(old, new):
            return Difference(old[0]["step"], changes)
    return Difference(None, [])


def _changes(old: list[Row], new: list[Row]) -> list[tuple[str, Any, Any]]:
    before, after = ({row["arrival"]: row for row in step} for step in (old, new))
    changes = []
    for arrival in sorted(before.keys() | after.keys()):
        was, now = before.get(arrival), after.get(arrival)
        name = repr((before | after)[arrival]["request"])
        if was is None or now is None:
            changes.append((f"{name}: state", was["state"] if was else "absent", now["state"] if now else "absent"))
        else:
            changes += [(f"{name}: {column}", was[column], now[column]) for column in _COMPARED]
    # Not the free blocks: runs on pools of two sizes would part at once, and say nothing.
    in_use = [step[0]["pool_blocks"] - 1 - step[0]["free_blocks"] for step in (old, new)]
    changes.append(("blocks in use", in_use[0], in_use[1]))
    changes.append(("active adapters", old[0]["active_adapters"], new[0]["active_adapters"]))
    return [(what, was, now) for what, was, now in changes if was != now]
