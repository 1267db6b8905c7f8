"""An arm as a notebook sees it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

from .report.cards import Card, show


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

    def _show(self) -> "Arm":
        show(self._card)
        self._shown_in = _execution()
        return self

    def _ipython_display_(self) -> None:
        if self._shown_in != _execution():  # the cell that ran it has shown it already
            show(self._card)
