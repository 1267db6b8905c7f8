"""Subjects over releases or commits: runs the cells that are not yet done, and keeps what they found."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..builds.releases import Release
from ..catalogue.release_map import LACKS_FEATURE
from ..errors import InputError, WorkbookError
from ..pool.pool import Pool
from ..results.caveats import gathered
from ..results.folders import take_alone
from ..results.result import Result
from ..system.progress import progress
from .cells import Cell, Subject, run_cells
from .commits import Commit
from .temporary_builds import TemporaryBuilds

DEFINITE = ("reproduced", "not-reproduced")
Column = Release | Commit


class Grid:
    """`retry` runs again the cells that an earlier run left inconclusive."""

    def __init__(self, subjects: list[Subject], columns: Sequence[Column], out: Path, disk: float, retry: bool) -> None:
        if not disk >= 0:
            raise InputError(f"--disk takes a number of gigabytes, not {disk:g}.")
        self.subjects, self.columns, self.out = subjects, columns, take_alone(out)
        self.builds = TemporaryBuilds(self.out, disk)
        self.results: dict[tuple[str, Column], Result] = {}
        for cell, column in self._left(columns):
            result = cell.earlier_result()
            if result and (result.verdict in DEFINITE or result.lacks or not retry):
                self.results[cell.subject.name, column] = result
        self.builds.check([column for _, column in self._left(columns) if isinstance(column, Release)])

    @property
    def caveats(self) -> list[str]:
        return gathered((str(column), result.caveats) for (_, column), result in self.results.items())

    def fill(self, columns: Sequence[Column], pool: Pool, page: str = "") -> Iterator[None]:
        """It yields after each cell. A cluster's machines install their own builds, so there all can start at once."""
        if pool.is_remote:
            yield from self._run(self._left(columns), pool, page)
        for column in (column for column in columns if self._left([column])):
            try:
                with self.builds.build(column.official() if isinstance(column, Commit) else column):
                    yield from self._run(self._left([column]), pool, page)
            except WorkbookError as error:
                for cell, _ in self._left([column]):
                    self._add(cell.subject.name, column, Result(defect="", reason=str(error)))
                yield

    def verdict(self, name: str, column: Column) -> str:
        result = self.results[name, column]
        # A call that another release takes is no typing mistake.
        works_elsewhere = any(key[0] == name and other.verdict in DEFINITE for key, other in self.results.items())
        misfit = result.script and result.cause == "interface"
        return LACKS_FEATURE if result.lacks or (misfit and works_elsewhere) else result.verdict

    def _left(self, columns: Sequence[Column]) -> list[tuple[Cell, Column]]:
        return [
            (Cell(subject, column.build if isinstance(column, Commit) else str(column), self.out / str(column)), column)
            for column in columns
            for subject in self.subjects
            if (subject.name, column) not in self.results
        ]

    def _run(self, left: list[tuple[Cell, Column]], pool: Pool, page: str) -> Iterator[None]:
        columns = {cell.build: column for cell, column in left}
        for cell, result in run_cells([cell for cell, _ in left], pool, page):
            self._add(cell.subject.name, columns[cell.build], result)
            yield

    def _add(self, name: str, column: Column, result: Result) -> None:
        self.results[name, column] = result
        verdict = self.verdict(name, column)
        why = "" if verdict in DEFINITE else f" ({result.reason})"
        progress.print(f"  [{len(self.results)}] {name} on {column}: {verdict}{why}")
