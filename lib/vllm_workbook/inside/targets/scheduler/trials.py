"""The search on an engine that a scenario starts itself, for a release that is too old for the ledger."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from ...engine.invariants import Row, by_step, find_violations, rows_of
from ...engine.stepping import drive, scheduler_of
from ...engine.tracer import trace_in_memory
from ...hunt.shrinking import shrink
from .drawing import draw_requests
from .shrinking import fewer_parts, lower_numbers
from .workloads import Request, Workload, text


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
            self._steps = trace_in_memory(scheduler_of(self._engine))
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

    def search(self, engine_args: dict[str, Any], count: int, seed: int = 0) -> tuple[str, list[dict[str, Any]]] | None:
        """Draw workloads as `hunt` does, and shrink those that fail.

        Args:
            engine_args: Those that the engine starts with.
            count: How many workloads to try.
            seed: Another seed draws other workloads.

        Returns:
            What went wrong and the smallest requests that show it, or None.
        """
        rng, engine = Random(seed), Workload("full", engine_args, 0)
        smallest = None
        for _ in range(count):
            plain = tuple(
                Request(*request[:5]) for request in draw_requests(rng, engine).requests
            )  # all that `drive` has
            workload = engine._replace(requests=plain)
            # Shrinking alone can get stuck with more requests than it takes.
            if (smallest is None or len(plain) < len(smallest.requests)) and self._fails(workload):
                smallest = shrink(workload, self._fails, _smaller)
        if smallest is None:
            return None
        return str(self.fault(_for_drive(smallest))), _for_drive(smallest)

    def _fails(self, workload: Workload) -> bool:
        return self.fault(_for_drive(workload)) is not None


def _smaller(workload: Workload) -> Iterator[Workload]:
    yield from fewer_parts(workload)
    yield from lower_numbers(workload)


def _for_drive(workload: Workload) -> list[dict[str, Any]]:
    return [
        {
            "name": str(number),
            "step": request.step,
            "priority": request.priority,
            "prompt": [token % 8 + 1 for token in text(request.text)[: request.length]],  # any vocabulary has these
            "max_tokens": request.max_tokens,
        }
        for number, request in enumerate(workload.requests)
    ]
