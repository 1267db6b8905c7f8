"""Tables of any arms."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..arm import Arm
from ..inside.rules import broken_rule
from ..report.cards import Card, table
from ..trace import rows_in


def table_of(arms: Iterable[Arm], rows: list[dict[str, Any]], caption: str) -> Card:
    """The table, or why the arms left it empty."""
    idle = next((arm for arm in arms if arm.value is None), None)
    return table(rows, caption, idle.detail if idle else "there were no arms")


def ran(arms: dict[str, Arm]) -> dict[str, Arm]:
    return {name: arm for name, arm in arms.items() if arm.outcome != "skipped"}


def values(caption: str, arms: dict[str, Arm], first: str = "", cell: Callable[[Any], Any] = str) -> Card:
    """A column for each arm, and a row for each key of the dicts that they returned."""
    keys = dict.fromkeys(key for arm in arms.values() if isinstance(arm.value, dict) for key in arm.value)

    def entry(arm: Arm, key: str) -> Any:
        return cell(arm.value[key]) if isinstance(arm.value, dict) and key in arm.value else arm.detail

    rows = [{first: key} | {name: entry(arm, key) for name, arm in ran(arms).items()} for key in keys]
    return table_of(arms.values(), rows, caption)


def outcomes(caption: str, arms: dict[str, dict[str, Arm]], first: str = "") -> Card:
    """A row for each outer key and a column for each inner one, with how that arm went in a few words."""
    rows = [{first: name} | {key: briefly(arm) for key, arm in row.items()} for name, row in arms.items() if ran(row)]
    return table_of((arm for row in arms.values() for arm in row.values()), rows, caption)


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


def ranges(numbers: list[int]) -> str:
    """A cell for `values`: [1, 2, 3, 7] becomes "1 to 3, 7"."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "none"
