"""Questions about the steps that `inside.watch_scheduler` recorded."""

from typing import Any


def steps_of(steps: list[Any], request: str) -> list[Any]:
    """The steps during which the scheduler held the request."""
    return [step for step in steps if request in step["requests"]]


def is_stuck(steps: list[Any], request: str) -> bool:
    """Whether the request's last steps passed without it. One that is refused lasts a single step."""
    return len(steps) > 1 and not steps[-1]["requests"][request]["scheduled"]
