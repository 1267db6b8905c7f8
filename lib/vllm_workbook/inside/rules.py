"""What must hold in every step of a scheduler, and a way to try many workloads against it."""

from collections.abc import Callable
from typing import Any

from .probes import watch_scheduler
from .stepping import drive


def broken_rule(steps: list[dict[str, Any]]) -> str | None:
    for step in steps:
        requests = step["requests"].values()
        victims = [request for request in requests if request["preempted"]]
        if any(victim["scheduled"] for victim in victims):
            return "a preempted request runs"
        # A request that preempts itself ends the step early by design, so only earlier victims count.
        idle = any(request["blocks"] and not request["scheduled"] for request in requests)
        if idle and step["tokens_left"] and victims and all(victim["granted"] for victim in victims):
            return "a running request is skipped"
    return None


class Trials:
    """Runs workloads on engines from `start`. An engine is used again unless a workload has broken it."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start, self._engine = start, None
        self.count = 0

    def fault(self, requests: list[dict[str, Any]]) -> str | None:
        """What went wrong, or None."""
        if self._engine is None:
            self._engine = self._start()
            self._steps = watch_scheduler(self._engine, recorded=False)
        self._steps.clear()
        self.count += 1
        try:
            answers = drive(self._engine, requests)
            fault = "no progress" if any(answer["finish"] is None for answer in answers.values()) else None
        except Exception as error:
            fault = type(error).__name__
        if fault := broken_rule(self._steps) or fault:
            self._engine = None
        return fault
