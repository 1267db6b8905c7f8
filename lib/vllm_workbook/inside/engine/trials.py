"""Tries many workloads against the invariants, and against one more rule that only priority scheduling needs."""

from collections.abc import Callable
from typing import Any

from ..hooks import wrap
from .invariants import Row, by_step, find_violations, rows_of
from .stepping import drive, scheduler_of
from .tracer import Tracer


def broken_rule(rows: list[Row]) -> str | None:
    if violations := find_violations(rows):
        return f"it breaks the rule that {violations[0].invariant}"
    for step in by_step(rows):
        victims = [row for row in step if row["preempted"]]
        idle = any(row["blocks"] and not row["scheduled"] for row in step)
        tokens_left = step[0]["token_budget"] - sum(row["scheduled"] for row in step)
        # A request that preempts itself ends the step early by design, so only earlier victims count.
        if idle and tokens_left and victims and all(victim["granted"] for victim in victims):
            return "a running request is skipped"
    return None


class Trials:
    """Tries workloads against the scheduler's rules. An engine is used again unless a workload has broken it.

    Args:
        start: Takes no argument, and starts an `LLMEngine`.
    """

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start, self._engine = start, None
        self._steps: list[dict[str, Any]] = []
        self.count = 0

    def fault(self, requests: list[dict[str, Any]]) -> str | None:
        """Run one workload, and say what went wrong, or None.

        Args:
            requests: Made with `request`.
        """
        if self._engine is None:
            self._engine = self._start()
            self._watch(scheduler_of(self._engine))
        self._steps.clear()
        self.count += 1
        try:
            answers = drive(self._engine, requests)
            fault = "no progress" if any(answer["finish"] is None for answer in answers.values()) else None
        except Exception as error:
            fault = type(error).__name__
        if fault := broken_rule(rows_of(self._steps)) or fault:
            self._engine = None
        return fault

    def _watch(self, scheduler: Any) -> None:
        tracer = Tracer(scheduler)

        @wrap(scheduler, "schedule")
        def _(schedule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            tracer.before()
            output = schedule(*args, **kwargs)
            self._steps.append(tracer.after(output))
            return output
