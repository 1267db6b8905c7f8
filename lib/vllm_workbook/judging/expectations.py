"""What a right answer is, and what the defect looks like."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Prefix:
    """An expected value: any list that is the start of a longer one.

    Args:
        items: The whole list.
        at_least: The fewest items that the answer may have.
    """

    items: list[Any]
    at_least: int

    def accepts(self, value: Any) -> bool:
        return isinstance(value, list) and len(value) >= self.at_least and value == self.items[: len(value)]


@dataclass(frozen=True)
class AllDifferent:
    """Right if it is a list or dict of two or more answers, none empty and no two alike."""

    def accepts(self, value: Any) -> bool:
        items = list(value.values()) if isinstance(value, dict) else value
        return isinstance(items, list) and len(items) > 1 and all(item and items.count(item) == 1 for item in items)


@dataclass(frozen=True)
class Raises:
    """The symptom is an exception.

    Args:
        type: The name of its class, such as "KeyError".
        at: The function of its innermost frame in vLLM.
    """

    type: str
    at: str


@dataclass(frozen=True)
class WrongAnswer:
    """The symptom is that the scenario returns something other than what is expected."""


@dataclass(frozen=True)
class Stalls:
    """The symptom is that `inside.drive` saw no progress."""


ANYTHING = object()  # for arms that only measure, and have no say in the verdict
Symptom = Raises | WrongAnswer | Stalls


def mismatches(expected: Any, value: Any, where: str = "") -> list[str]:
    """One line for each part of `value` that is not as expected. Dicts are compared key by key."""
    if isinstance(expected, dict) and isinstance(value, dict):
        names = {key: f"{key} of {where}" if where else repr(key) for key in value | expected}
        lines = [f"{names[key]} was not expected" for key in value if key not in expected]
        for key, part in expected.items():
            lines += mismatches(part, value[key], names[key]) if key in value else [f"{names[key]} is missing"]
        return lines
    if _accepts(expected, value):
        return []
    subject = where or "the scenario's answer"
    wanted = expected.items if isinstance(expected, Prefix) else expected
    if isinstance(wanted, list) and isinstance(value, list):
        for number, (want, got) in enumerate(zip(wanted, value, strict=False), 1):
            if not _accepts(want, got):
                return [f"item {number} in {subject} is {got!r:.80}, and should be {want!r:.80}"]
        return [f"the length of {subject} is {len(value)}, and should be {len(wanted)}"]
    return [f"{subject} is {value!r:.80}, and should be {expected!r:.80}"]


def _accepts(expected: Any, value: Any) -> bool:
    if expected is ANYTHING:
        return True
    if isinstance(expected, (Prefix, AllDifferent)):
        return expected.accepts(value)
    if isinstance(expected, dict) and isinstance(value, dict):
        return not mismatches(expected, value)
    if isinstance(expected, (list, tuple)) and isinstance(value, list):
        return len(expected) == len(value) and all(map(_accepts, expected, value))
    return bool(expected == value) and isinstance(expected, bool) == isinstance(value, bool)
