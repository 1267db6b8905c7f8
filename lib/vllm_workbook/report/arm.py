"""An arm as a notebook sees it."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from ..errors import InputError
from ..inside.targets.scheduler.trials import broken_rule
from ..results.result import ArmRecord
from ..system.files import sha256_of
from .cards import Card, show, table
from .trace import empty_trace, read_trace, rows_in

if TYPE_CHECKING:
    from pandas import DataFrame


def _execution() -> int | None:
    shell = get_ipython()
    return shell.execution_count if shell else None


@dataclass
class Arm:
    """`outcome` is one of the four outcomes, or "skipped". `value` is None unless the scenario returned."""

    label: str
    outcome: str
    detail: str
    _card: Card = field(repr=False)
    value: Any = None
    records: dict[str, list[Any]] = field(default_factory=dict, repr=False)
    log: Path | None = None
    _shown_in: int | None = field(default=None, repr=False)
    _trace: Path | str | None = field(default=None, repr=False)  # its file, or why it has none; None if it never ran
    _trace_digest: str = field(default="", repr=False)
    _record: ArmRecord | None = field(default=None, repr=False)  # None if it was skipped

    @functools.cached_property
    def trace(self) -> "DataFrame":
        """A row for each request in each scheduler step. Empty if the arm never ran."""
        if isinstance(self._trace, str):
            raise InputError(f"The arm {self.label!r} has no trace: {self._trace}.")
        if self._trace is None:
            return empty_trace()
        # A new Case empties the folder, and then gives its own traces the same names.
        if not self._trace.exists() or sha256_of(self._trace) != self._trace_digest:
            raise InputError(f"The trace of {self.label!r} went when its Case was made again. Run the arm again.")
        return read_trace(self._trace)

    def _show(self) -> "Arm":
        show(self._card)
        self._shown_in = _execution()
        return self

    def _ipython_display_(self) -> None:
        if self._shown_in != _execution():  # the cell that ran it has shown it already
            show(self._card)


def table_of(arms: Iterable[Arm], rows: list[dict[str, Any]], caption: str) -> Card:
    """The table, or why the arms left it empty."""
    idle = next((arm for arm in arms if arm.value is None), None)
    return table(rows, caption, idle.detail if idle else "there were no arms")


def ran(arms: dict[str, Arm]) -> dict[str, Arm]:
    return {name: arm for name, arm in arms.items() if arm.outcome != "skipped"}


def briefly(arm: Arm) -> str:
    if arm.outcome == "healthy":
        rule = isinstance(arm._trace, Path) and broken_rule(rows_in(arm))
        return f"right, but {rule}" if rule else "right"
    record = arm._record
    if record is None or arm.outcome == "could-not-run":
        return arm.detail
    if record.failure:
        frame = record.failure.vllm_frame
        return f"{record.failure.type} in {frame.function}" if frame else record.failure.type
    return {"wrong-answer": "wrong answer", "stall": "no progress"}.get(record.cause, arm.detail)
