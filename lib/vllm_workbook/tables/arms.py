"""Tables of any arms."""

import itertools
from collections.abc import Callable
from typing import Any

from ..report.arm import Arm, briefly, ran, table_of
from ..report.cards import Card


def values(caption: str, arms: dict[str, Arm], first: str = "", cell: Callable[[Any], Any] = str) -> Card:
    """A table with a column for each arm, and a row for each key of the dicts that they returned.

    Args:
        caption: Its title.
        arms: The arms, by the headings of their columns.
        first: The heading of the column of keys.
        cell: Turns a value into the text of its cell.
    """
    keys = dict.fromkeys(key for arm in arms.values() if isinstance(arm.value, dict) for key in arm.value)

    def entry(arm: Arm, key: str) -> Any:
        return cell(arm.value[key]) if isinstance(arm.value, dict) and key in arm.value else arm.detail

    rows = [{first: key} | {name: entry(arm, key) for name, arm in ran(arms).items()} for key in keys]
    return table_of(arms.values(), rows, caption)


def outcomes(caption: str, arms: dict[str, dict[str, Arm]], first: str = "") -> Card:
    """A table that says in a few words how each arm went.

    Args:
        caption: Its title.
        arms: The arms by row, and then by column.
        first: The heading of the first column.
    """
    rows = [{first: name} | {key: briefly(arm) for key, arm in row.items()} for name, row in arms.items() if ran(row)]
    return table_of((arm for row in arms.values() for arm in row.values()), rows, caption)


def ranges(numbers: list[int]) -> str:
    """A `cell` for `values`, which writes [1, 2, 3, 7] as "1 to 3, 7".

    Args:
        numbers: In rising order.
    """
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "none"
