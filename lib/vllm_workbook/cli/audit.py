"""`audit`: the known defects and a stack of patches, on a fork."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ..auditing.auditor import Auditor
from ..auditing.findings import Audit
from ..auditing.page import FILES, write_audit
from ..auditing.stack import try_stack
from ..builds.checkout import Checkout
from ..builds.patches import patch_files
from ..builds.sources import find, label_of, obtain
from ..catalogue.entries import find_defect
from ..errors import InputError
from ..inside.words import counted
from ..matrix.cells import read_subjects
from ..results.caveats import gathered
from ..results.folders import take_alone
from ..runner.devices import survey
from ..system.git import require_git
from ..system.ownership import remove_ours
from ..system.progress import progress
from .cluster import cluster, refuse_local_build
from .narration import short
from .workers import MEMORY_OF_A_JOB, job_count, workers


@dataclass(frozen=True)
class AuditOptions:
    build: str
    names: tuple[str, ...]
    before: str | None
    patches: Path | None
    out: Path
    jobs: int | None
    ray: str | None
    device: str | None
    timeout: float | None


def audit(options: AuditOptions) -> int:
    names = [find_defect(name).id for name in options.names]
    subjects = read_subjects(names, None, options.device, options.timeout)
    source = find(options.build)
    before = find(options.before, beside=source) if options.before else None
    if options.patches is not None and not options.patches.expanduser().exists():
        raise InputError(f"There is no folder {options.patches}.")
    files = patch_files([options.patches]) if options.patches else []
    require_git()
    device = survey("auto" if options.ray else options.device or "auto")
    count = job_count(options.jobs, len(subjects), device)
    for each in filter(None, (source, before) if options.ray else ()):
        refuse_local_build(each)
    out = take_alone(options.out)
    remove_ours(out, *FILES)  # an earlier answer must not outlive a run that is cut short

    with contextlib.ExitStack() as stack:
        if options.ray:
            executor, _ = stack.enter_context(cluster(options.ray, MEMORY_OF_A_JOB, options.device == "cuda"))
        else:
            executor = stack.enter_context(workers(count, device))
        build, auditor = obtain(source), Auditor(out, executor, is_remote=bool(options.ray))
        found = Audit(build=build.checkout or build.label, patches=try_stack(build, files))
        progress.print(f"{counted(len(subjects), 'defect')} on vLLM {build.label}")
        found.defects = auditor.on_build(source, subjects)
        if before is not None:
            found.before = before.describe() if isinstance(before, Checkout) else label_of(before)
            auditor.add_before(before, subjects, found.defects)
    auditor.add_cures(files, found.patches, found.defects, before)
    found.caveats = gathered((each.defect, each.caveats) for each in found.defects)
    write_audit(out, found)
    _show(found, out)
    return found.status


def _show(found: Audit, out: Path) -> None:
    console = Console(width=1000, markup=False, highlight=False)
    table = Table("Defect", "Now", *(["Before", ""] if found.before else []), box=None, pad_edge=False)
    for each in found.defects:
        table.add_row(each.defect, each.verdict, *([each.before, "LOST" if each.lost else ""] if found.before else []))
    console.print("", table)
    if found.patches:
        table = Table("Patch", "State", "", box=None, pad_edge=False)
        for patch in found.patches:
            table.add_row(patch.name, patch.state, patch.advice)
        console.print("", table)
    console.print(
        "", *(f"Warning: {caveat}" for caveat in found.caveats), found.headline, short(out / "audit.html"), sep="\n"
    )
