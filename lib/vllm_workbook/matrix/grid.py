"""Runs cells release by release, and keeps what they found."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..builds.install import Official
from ..builds.releases import Release
from ..catalogue.release_map import LACKS_FEATURE
from ..errors import SetupError, WorkbookError
from ..results.caveats import gathered
from ..results.result import Result
from ..system.progress import progress
from .cells import Cell, Subject
from .commits import Commit
from .parcels import Parcel, files_beside, received
from .temporary_builds import TemporaryBuilds

DEFINITE = ("reproduced", "not-reproduced")
Column = Release | Commit


def as_they_end(cells: list[Cell], executor: Executor) -> Iterator[tuple[Cell, Future[Result]]]:
    running = {}
    for cell in cells:
        future = executor.submit(cell.run)
        if future.done():  # with one job, submitting is running
            yield cell, future
        else:
            running[future] = cell
    yield from ((running[future], future) for future in as_completed(running))


@dataclass
class Grid:
    out: Path
    builds: TemporaryBuilds
    retry: bool = False  # cells that ended inconclusive
    results: dict[tuple[str, Official | Commit], Result] = field(default_factory=dict)

    @property
    def caveats(self) -> list[str]:
        return gathered((str(column), result.caveats) for (_, column), result in self.results.items())

    def cell(self, subject: Subject, column: Column) -> Cell:
        return Cell(subject, column, self.out, column.build if isinstance(column, Commit) else "")

    def recall(self, subjects: list[Subject], columns: Sequence[Column]) -> None:
        for cell in (self.cell(subject, column) for subject in subjects for column in columns):
            result = cell.result()
            if result and (result.verdict in DEFINITE or result.lacks or not self.retry):
                self.results[cell.subject.name, cell.release] = result

    def fill(self, subjects: list[Subject], release: Column, executor: Executor, total: int | None = None) -> None:
        cells = [self.cell(each, release) for each in subjects if (each.name, release) not in self.results]
        if not cells:
            return
        try:
            with self.builds.build(release.official() if isinstance(release, Commit) else release):
                progress.print(f"vLLM {release}: {len(cells)} to run")
                for cell, future in as_they_end(cells, executor):
                    self._take(cell, future.result, total)
        except WorkbookError as error:
            for cell in cells:
                self._add(cell, Result(defect="", reason=str(error)), total)

    def fill_on(self, cluster: Executor, subjects: list[Subject], releases: list[Release]) -> Iterator[None]:
        """Its machines install their own builds, so all cells can start at once. This yields after each."""
        cells = [Cell(subject, release, self.out) for release in releases for subject in subjects]
        left = [cell for cell in cells if (cell.subject.name, cell.release) not in self.results]
        parcels = [Parcel(cell, files_beside(cell.subject.file)) for cell in left]
        running = {cluster.submit(parcel.run): parcel.cell for parcel in parcels}
        for future in as_completed(running):
            self._take(running[future], partial(received, running[future], future), len(cells))
            yield

    def verdict(self, name: str, release: Official | Commit) -> str:
        result = self.results[name, release]
        # A call that another release takes is no typing mistake.
        works_elsewhere = any(key[0] == name and other.verdict in DEFINITE for key, other in self.results.items())
        misfit = result.script and result.cause == "interface"
        return LACKS_FEATURE if result.lacks or (misfit and works_elsewhere) else result.verdict

    def _take(self, cell: Cell, result: Callable[[], Result], total: int | None) -> None:
        try:
            self._add(cell, result(), total)
        except (SetupError, OSError, BrokenExecutor) as error:
            self._add(cell, Result(defect="", reason=str(error)), total)

    def _add(self, cell: Cell, result: Result, total: int | None) -> None:
        self.results[cell.subject.name, cell.release] = result
        count = f"[{len(self.results)}/{total}] " if total else ""
        verdict = self.verdict(cell.subject.name, cell.release)
        why = "" if verdict in DEFINITE else f" ({result.reason})"
        progress.print(f"  {count}{cell.subject.name} on {cell.release}: {verdict}{why}")
