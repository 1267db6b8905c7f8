"""Runs the catalogue on a build, as cells of a matrix, and then whatever the answers need."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, as_completed
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..builds.apply import applies
from ..builds.build import Build
from ..builds.diffs import diff_between, wheel_of
from ..builds.install import is_installed
from ..builds.patches import read_patch
from ..builds.releases import Release, known_releases
from ..builds.sources import Source, name_of, obtain
from ..builds.support import caveats_of
from ..catalogue.entries import defects
from ..catalogue.release_map import LACKS_FEATURE, measured_verdicts
from ..errors import InputError, SetupError
from ..matrix.cells import Cell, Subject
from ..matrix.grid import as_they_end
from ..matrix.parcels import Parcel, received
from ..results.result import Result
from ..system.ownership import write_ours
from ..system.progress import progress
from .findings import DefectFinding, PatchFinding


@dataclass(frozen=True)
class Auditor:
    out: Path
    executor: Executor
    is_remote: bool

    def on_build(self, source: Source, subjects: list[Subject]) -> list[DefectFinding]:
        results, build = self._run(source, "build", subjects), obtain(source)
        return [self._finding(subject.name, results[subject.name], build) for subject in subjects]

    def add_before(self, source: Source, subjects: list[Subject], findings: list[DefectFinding]) -> None:
        """The published map answers for a release, except where that would mean a loss. A loss is always run."""
        known = measured_verdicts() if isinstance(source, Release) else {}
        for finding in findings:
            mapped = known.get((finding.defect, str(source)))
            if mapped and (mapped, finding.verdict) != ("not-reproduced", "reproduced"):
                finding.before, finding.before_is_from_the_map = mapped, True
        left = {finding.defect: finding for finding in findings if finding.before is None}
        for name, result in self._run(source, "before", [each for each in subjects if each.name in left]).items():
            left[name].before, left[name].before_page = _verdict(result), self._page("before", name, result)
            left[name].caveats += [f"In the earlier build: {caveat}" for caveat in result.caveats]

    def add_cures(
        self, files: list[Path], patches: list[PatchFinding], findings: list[DefectFinding], before: Source | None
    ) -> None:
        """Try each patch on the defects that the build is rid of, if their fixes touch the same files."""
        for number, (file, patch) in enumerate(zip(files, patches, strict=True), 1):
            for finding in findings:
                defect = defects()[finding.defect]
                if finding.verdict != "not-reproduced" or patch.state in ("upstream", "not-python"):
                    continue
                if not _files_of(file) & _files_of(defect.patch("fix", defect.release)):
                    continue
                builds = [name_of(before)] if before and finding.before == "reproduced" else []
                subject = Subject(defect.id, ("run", defect.id, "--patch", str(file.absolute())), "")
                for build in dict.fromkeys([*builds, defect.release, *_affected_releases(defect.id)]):
                    result = _attempt(Cell(subject, known_releases()[-1], self.out, build, f"patch-{number}").run)
                    if result.arms:  # otherwise it does not apply there
                        progress.print(f"  {patch.name} on {defect.id}: {result.verdict}")
                        patch.cures += [defect.id] if result.verdict == "fix-confirmed" else []
                        break

    def _finding(self, name: str, result: Result, build: Build) -> DefectFinding:
        fix, copy = read_patch(defects()[name].patch("fix", build.version)), f"build/{name}.patch"
        write_ours(self.out, copy, fix.raw)
        return DefectFinding(
            defect=name,
            title=defects()[name].title,
            verdict=_verdict(result),
            reason=result.reason,
            page=self._page("build", name, result),
            fix=copy,
            fix_applies=applies(build, fix),
            caveats=list(dict.fromkeys(caveats_of(build) + result.caveats)),
        )

    def _run(self, source: Source, column: str, subjects: list[Subject]) -> dict[str, Result]:
        results = {}
        for cell, result in self._as_they_end(source, column, subjects):
            found = results[cell.subject.name] = _attempt(result)
            progress.print(f"  [{len(results)}/{len(subjects)}] {cell.subject.name}, {column}: {_verdict(found)}")
        return results

    def _as_they_end(
        self, source: Source, column: str, subjects: list[Subject]
    ) -> Iterator[tuple[Cell, Callable[[], Result]]]:
        if not subjects:
            return
        build = obtain(source)
        release = build.release or known_releases()[-1]
        cells = [Cell(subject, release, self.out, name_of(source), column) for subject in subjects]
        if not self.is_remote:
            yield from ((cell, future.result) for cell, future in as_they_end(cells, self.executor))
            return
        diff, _ = diff_between(wheel_of(build), build)
        parcels = [Parcel(replace(cell, build=""), {}, diff, build.requirements) for cell in cells]
        running = {self.executor.submit(parcel.run): cell for parcel, cell in zip(parcels, cells, strict=True)}
        yield from ((running[future], partial(received, running[future], future)) for future in as_completed(running))

    def _page(self, column: str, name: str, result: Result) -> str:
        page = f"{column}/{name}/report.html"
        return page if result.defect and (self.out / page).exists() else ""


def _attempt(run: Callable[[], Result]) -> Result:
    try:
        return run()
    except (SetupError, OSError, BrokenExecutor) as error:
        return Result(defect="", reason=str(error))


def _verdict(result: Result) -> str:
    return LACKS_FEATURE if result.lacks else result.verdict


def _files_of(patch: Path) -> set[str]:
    """By their last names, because files move between releases."""
    try:
        return {Path(diff.name).name for diff in read_patch(patch).files}
    except InputError:
        return set()


def _affected_releases(defect: str) -> list[str]:
    """Those that are installed, newest first. A stack was written for one of them."""
    verdicts = measured_verdicts()
    affected = [release for release in known_releases() if verdicts.get((defect, str(release))) == "reproduced"]
    return [str(release) for release in reversed(affected) if is_installed(release)]
