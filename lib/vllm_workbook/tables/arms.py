"""Tables of any arms."""

import itertools
from collections.abc import Callable
from typing import Any

from ..report.arm import Arm, briefly, ran, table_of
from ..report.cards import Card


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


def ranges(numbers: list[int]) -> str:
    """A cell for `values`: [1, 2, 3, 7] becomes "1 to 3, 7"."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "none"
