"""Finds where a verdict changes. Pure: no files, no processes."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def find_change(items: Sequence[T], ask: Callable[[T], str | None]) -> tuple[T, T] | None:
    """The closest two items with different answers, or None if the outermost two that have one agree.

    `ask` gives None for an item that cannot be judged, and is called at most once for each.
    """
    answers: dict[int, str | None] = {}

    def first_judged(indices: Iterable[int]) -> int | None:
        for index in indices:
            if index not in answers:
                answers[index] = ask(items[index])
            if answers[index] is not None:
                return index
        return None

    low, high = first_judged(range(len(items))), first_judged(reversed(range(len(items))))
    if low is None or high is None or answers[low] == answers[high]:
        return None
    while (middle := first_judged(_from_the_middle(low, high))) is not None:
        low, high = (middle, high) if answers[middle] == answers[low] else (low, middle)
    return items[low], items[high]


def _from_the_middle(low: int, high: int) -> list[int]:
    """Those that cannot be judged come in stretches, so it first steps away from the middle in growing strides."""
    middle = (low + high) // 2
    return sorted(range(low + 1, high), key=lambda index: (abs(index - middle).bit_count() > 1, abs(index - middle)))
