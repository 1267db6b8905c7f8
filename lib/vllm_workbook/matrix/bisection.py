"""Bisects releases or commits, and says what that found."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

from ..results.result import ArmRecord, Result
from .cells import Subject
from .grid import DEFINITE, Column, Grid
from .search import find_change

MOST_PASSED_OVER = 20  # or a script that runs nowhere would be tried on every commit


@dataclass
class Bisection:
    grid: Grid
    subject: Subject
    columns: Sequence[Column]
    verdicts: dict[Column, str] = field(default_factory=dict)  # of those that were run
    passed_over: dict[Column, str] = field(default_factory=dict)  # with the reason
    change: tuple[Column, Column] | None = None

    def search(self, executor: Executor) -> None:
        self.change = find_change(self.columns, lambda column: self._ask(column, executor))
        self.verdicts = {column: self.verdicts[column] for column in self.columns if column in self.verdicts}

    @property
    def between(self) -> list[Column]:
        if self.change is None:
            return []
        return list(self.columns[self.columns.index(self.change[0]) + 1 : self.columns.index(self.change[1])])

    @property
    def judged(self) -> list[Column]:
        return [column for column in self.verdicts if column not in self.passed_over]

    def result(self, column: Column) -> Result:
        return self.grid.results[self.subject.name, column]

    def failing_arm(self, column: Column) -> ArmRecord | None:
        return next((arm for arm in self.result(column).arms if arm.outcome == "symptom"), None)

    def _ask(self, column: Column, executor: Executor) -> str | None:
        if len(self.passed_over) == MOST_PASSED_OVER:
            return None
        self.grid.fill([self.subject], column, executor)
        verdict = self.grid.verdict(self.subject.name, column)
        why = self._other_failure(column) if verdict in DEFINITE else self.result(column).reason
        if why:
            self.passed_over[column] = why
        self.verdicts[column] = "inconclusive" if why and verdict in DEFINITE else verdict
        return None if why else verdict

    def _other_failure(self, column: Column) -> str:
        """Any failure reproduces a script with no symptom. But a broken commit must not pass for the defect."""
        arm = self.failing_arm(column)
        if arm is None or arm.named:
            return ""
        advice = "If that is the defect, name it with --symptom."
        frames = arm.failure.frames if arm.failure else []
        if any(frame.owner == "vllm" and frame.function == "<module>" for frame in frames):
            return f"vLLM cannot be imported: {arm.detail}. {advice}"
        earlier = [self.failing_arm(other) for other in self.judged]
        failing = next(filter(None, earlier), None)
        if None in earlier and failing and failing.signature != arm.signature:
            return f"It fails in another way: {arm.detail}. {advice}"
        return ""
