"""What each command prints when it ends."""

import contextlib
import sys
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from ..system.progress import progress, short

if TYPE_CHECKING:
    from ..campaigns.auditing.findings import Audit
    from ..campaigns.grid import Grid
    from ..execution.verify import Verified
    from ..results.hunt import Hunt
    from ..results.result import Result
    from ..results.summary import Entry


def table(headings: Sequence[str], rows: Iterable[Sequence[str | None]]) -> None:
    shown = Table(*headings, box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        shown.add_row(*row)
    Console(width=10_000, markup=False, highlight=False).print(shown)


def warn(caveats: Iterable[str]) -> None:
    for caveat in caveats:
        print(f"Warning: {caveat}")


def of_a_result(result: "Result") -> None:
    from ..builds.releases import newer_release

    for warning in dict.fromkeys(f"Warning: on {arm.role}, {arm.warning}." for arm in result.arms if arm.warning):
        progress.print(warning)
    stock = next((arm.vllm for arm in result.arms if arm.outcome == "symptom"), None)
    if newer := newer_release(stock):
        progress.print(f"vLLM {newer} is newer than {stock}. `bundle --newest` asks whether it still has this defect.")
    print(f"{result.verdict}: {result.reason}\n{short(result.folder / 'report.html')}")


def of_each_round(rounds: Generator["Result | Exception", None, None]) -> None:
    with contextlib.closing(rounds):
        for outcome in rounds:
            if isinstance(outcome, Exception):
                progress.print(f"Error: {outcome}")
            else:
                of_a_result(outcome)
                sys.stdout.flush()


def of_a_newer_release(result: "Result") -> int:
    of_a_result(result)
    if result.verdict == "not-reproduced":
        print(f"The defect is gone in vLLM {result.arms[0].vllm}, the newest release, so no report was written.")
        return 1
    print("The newest release could not be judged, so no report was written.")
    return 125


def of_a_verification(verified: "Verified") -> int:
    of_a_result(verified.found)
    for gap in verified.gaps:
        print(f"This is not quite the author's run: {gap}.")
    opening = {0: "This agrees with", 1: "This differs from", 125: "This run could not check"}[verified.status]
    claimed, found = verified.claimed, verified.found
    print(f"{opening} the bundle. It says {claimed.verdict} on {claimed.devices}, and this run was on {found.devices}.")
    return verified.status


def of_several(out: Path, entries: list["Entry"]) -> None:
    from ..results.summary import PAGE, caveats_in
    from ..runner.devices import has_gpu

    pages = {entry.defect: short(out / entry.folder / "report.html") for entry in entries if entry.folder}
    rows = [(entry.defect, entry.vllm, entry.verdict, entry.device, pages.get(entry.defect)) for entry in entries]
    print()
    table(["Defect", "vLLM", "Verdict", "Device", "Page"], rows)
    warn(caveats_in(entries))
    for entry in [entry for entry in entries if entry.why_cpu] if has_gpu() else ():
        what = entry.defect if entry.device == "cpu" else f"part of {entry.defect}"
        print(f"This machine has a GPU, but {what} ran on CPU: {entry.why_cpu}.")
    if len(entries) > 1:
        print(f"All of them: {short(out / PAGE)}")


def of_a_matrix(grid: "Grid") -> int:
    names = [subject.name for subject in grid.subjects]
    print()
    table(
        ["Defect", *map(str, grid.columns)],
        [[name, *(grid.verdict(name, each) for each in grid.columns)] for name in names],
    )
    print(short(grid.out / "matrix.html"))
    warn(grid.caveats)
    if unsure := sum(grid.verdict(*key) == "inconclusive" for key in grid.results):
        progress.print(f"{unsure} of {len(grid.results)} cells are inconclusive. --retry runs them again.")
    return 125 if unsure else 0


def of_an_audit(found: "Audit", out: Path) -> None:
    rows = [(each.defect, each.verdict, each.before, "LOST" if each.lost else "") for each in found.defects]
    print()
    table(["Defect", "Now", "Before" if found.before else ""], rows)
    if found.patches:
        print()
        table(
            ["Patch", "What to do"],
            [(patch.name, patch.advice, "" if patch.can_go else patch.detail) for patch in found.patches],
        )
    print()
    warn(found.caveats)
    print(f"{found.headline}\n{short(out / 'audit.html')}")


def of_a_hunt(record: "Hunt", out: Path) -> None:
    print()
    for finding in record.findings:
        notes = ["confirmed" if finding.confirmed else "unconfirmed"]
        if finding.known:
            notes.append(f"known as {finding.known}")
        if record.patches:
            notes.append("stock has it too" if finding.on_stock else "stock does not have it")
        print(f"{short(out / finding.folder)} ({', '.join(notes)})\n  {finding.sentence}")
    if record.stocks_faults:
        print(f"{record.stocks_faults:,} cases fail without the patch too. A hunt with no patch lists their causes.")
    warn(record.caveats + record.not_searched)
    print(f"{record.headline}, in {record.workloads:,} cases.\n{short(out / 'hunt.html')}")
