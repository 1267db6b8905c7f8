"""Bisects releases or commits, and says what that found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..builds.releases import find_releases
from ..errors import InputError
from ..pool.pool import Pool
from ..results.result import ArmRecord, Result
from .commits import as_wheels, find_commits
from .grid import DEFINITE, Column, Grid
from .search import find_change

MOST_PASSED_OVER = 20  # or a script that runs nowhere would be tried on every commit


@dataclass
class Bisection:
    grid: Grid
    columns: Sequence[Column]
    verdicts: dict[Column, str] = field(default_factory=dict)  # of those that were run
    passed_over: dict[Column, str] = field(default_factory=dict)  # with the reason
    change: tuple[Column, Column] | None = None

    @property
    def name(self) -> str:
        return self.grid.subjects[0].name

    def search(self, pool: Pool) -> None:
        self.change = find_change(self.columns, lambda column: self._ask(column, pool))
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
        return self.grid.results[self.name, column]

    def failing_arm(self, column: Column) -> ArmRecord | None:
        return next((arm for arm in self.result(column).arms if arm.outcome == "symptom"), None)

    def _ask(self, column: Column, pool: Pool) -> str | None:
        if len(self.passed_over) == MOST_PASSED_OVER:
            return None
        list(self.grid.fill([column], pool))
        verdict = self.grid.verdict(self.name, column)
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


@dataclass(frozen=True)
class Span:
    lines: Sequence[Sequence[Column]]  # two, if the ends lie on different branches
    shown: str
    notes: list[str]

    @classmethod
    def of(cls, releases: str | None, commits: str | None, on_a_gpu: bool) -> "Span":
        if releases is not None and commits is None:
            if len(found := find_releases(releases)) < 2:
                raise InputError(f"--releases {releases} is one release. Give a range, such as 0.28.0..0.36.0.")
            return cls([found], releases, [])
        if commits is None or releases is not None:
            raise InputError("Give either --releases A..B or --commits FOLDER@GOOD..BAD.")
        span = find_commits(commits)
        tried = [as_wheels(line) if on_a_gpu else (line, []) for line in span.lines]
        notes = [span.note, *(why for _, whys in tried for why in whys)]
        return cls([line for line, _ in tried], span.shown, list(filter(None, notes)))

    def search(self, grid: Grid, pool: Pool) -> Bisection:
        found, *others = [Bisection(grid, line) for line in self.lines]
        found.search(pool)
        if others and found.change is None:  # BAD is as the two were when they parted, so GOOD may have changed
            others[0].search(pool)
            if others[0].change or others[0].passed_over:
                found = others[0]
            else:
                self.notes.append(f"The other end, {self.lines[1][-1]}, gives the same.")
        grid.builds.settle()
        return found
