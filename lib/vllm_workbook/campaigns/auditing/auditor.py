"""Runs the catalogue on a build, as cells of a matrix, and then whatever the answers need."""

from dataclasses import dataclass
from pathlib import Path

from ...builds.apply import applies
from ...builds.build import Build
from ...builds.checkout import Checkout
from ...builds.install import is_installed
from ...builds.patches import patch_files, read_patch
from ...builds.releases import Release, known_releases
from ...builds.sources import Source, find, label_of, name_of, obtain
from ...builds.support import caveats_of
from ...catalogue.entries import defects, find_defect
from ...catalogue.release_map import LACKS_FEATURE, measured_verdicts
from ...errors import InputError
from ...inside.words import counted
from ...pool.cluster import refuse_local_build
from ...pool.pool import Pool, pool_for_runs
from ...results.caveats import gathered
from ...results.folders import take_alone
from ...results.result import Result
from ...spec.spec import Spec
from ...system.git import require_git
from ...system.ownership import remove_ours, write_ours
from ...system.progress import progress
from ..cells import Cell, Subject, read_subjects, run_cells
from .findings import Audit, DefectFinding, PatchFinding
from .page import FILES, PAGE, write_audit
from .sharing import execute_sharing
from .stack import try_stack


def audit(
    build: str,
    names: list[str],
    spec: Spec,
    out: Path,
    before: str | None,
    stack: Path | None,
    jobs: int | None,
    ray: str | None,
) -> Audit:
    subjects, source = read_subjects([find_defect(name).id for name in names], spec), find(build)
    earlier = find(before, beside=source) if before else None
    if stack is not None and not stack.expanduser().exists():
        raise InputError(f"There is no folder {stack}.")
    files = patch_files([stack]) if stack else []
    require_git()
    for each in filter(None, (source, earlier) if ray else ()):
        refuse_local_build(each)
    with pool_for_runs(len(subjects), spec.device, jobs, ray) as pool:
        out = take_alone(out)
        remove_ours(out, *FILES)  # an earlier answer must not outlive a run that is cut short
        built, auditor = obtain(source), Auditor(out, pool)
        found = Audit(build=built.checkout or built.label, patches=try_stack(built, files))
        progress.print(f"{counted(len(subjects), 'defect')} on vLLM {built.label}")
        found.defects = auditor.on_build(source, subjects)
        if earlier is not None:
            found.before = earlier.describe() if isinstance(earlier, Checkout) else label_of(earlier)
            auditor.add_before(earlier, subjects, found.defects)
    with pool_for_runs(1, spec.device, 1) as here:  # the patches are on this machine
        Auditor(out, here).add_cures(files, found.patches, found.defects, earlier)
    found.caveats = gathered((each.defect, each.caveats) for each in found.defects)
    write_audit(out, found)
    return found


@dataclass(frozen=True)
class Auditor:
    out: Path
    pool: Pool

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
        """Try each patch as the fix of each defect whose catalogued fix touches the same files."""
        for number, (file, patch) in enumerate(zip(files, patches, strict=True), 1):
            for finding in findings:
                defect = defects()[finding.defect]
                if finding.verdict not in ("reproduced", "not-reproduced") or patch.state in ("upstream", "not-python"):
                    continue
                if not _files_of(file) & _files_of(defect.patch("fix", defect.release)):
                    continue
                builds = [name_of(before)] if before and finding.before == "reproduced" else []
                subject = Subject(defect.id, Spec.of(defect=defect.id, patches=file.absolute(), verdict_only=True))
                for build in dict.fromkeys([*builds, defect.release, *_affected_releases(defect.id)]):
                    [(_, result)] = run_cells([Cell(subject, build, self.out / f"patch-{number}")], self.pool, PAGE)
                    if result.arms:  # otherwise it does not apply there
                        progress.print(f"  {patch.name} on {defect.id}: {result.verdict}")
                        if result.verdict == "fix-confirmed":
                            (patch.needed_for if finding.verdict == "reproduced" else patch.cures).append(defect.id)
                            patch.proofs[defect.id] = self._page(f"patch-{number}", defect.id, result)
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
        if subjects:
            obtain(source)  # once, where its progress can be seen
        results = {}
        cells = [Cell(each, name_of(source), self.out / column) for each in subjects]
        for cell, result in run_cells(cells, self.pool, PAGE, execute_sharing):
            results[cell.subject.name] = result
            progress.print(f"  [{len(results)}/{len(subjects)}] {cell.subject.name}, {column}: {_verdict(result)}")
        return results

    def _page(self, column: str, name: str, result: Result) -> str:
        page = f"{column}/{name}/report.html"
        return page if result.defect and (self.out / page).exists() else ""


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
