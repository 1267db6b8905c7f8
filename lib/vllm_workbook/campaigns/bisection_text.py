"""Runs a bisection, and writes bisect.md, which is text to paste, and bisect.json."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..builds.releases import Release, find_releases
from ..bundle import markdown
from ..catalogue.entries import UPSTREAM
from ..pool.pool import pool_for_runs
from ..results.caveats import gathered
from ..results.redact import redact_tree, redactor
from ..runner.devices import survey
from ..spec.rendering import command_line
from ..spec.spec import Spec
from ..system.ownership import remove_ours, write_ours
from .bisection import MOST_PASSED_OVER, Bisection, Span
from .cells import read_subjects
from .commits import Commit
from .grid import Column, Grid

FILES = ("bisect.md", "bisect.json")


@dataclass(frozen=True)
class Conclusion:
    sentence: str  # in Markdown
    status: int


def bisect(
    name: str, spec: Spec, releases: str | None, commits: str | None, out: Path, disk: float, retry: bool
) -> tuple[str, int]:
    span = Span.of(releases, commits, on_a_gpu=survey(spec.device or "auto").kind == "cuda")
    grid = Grid(read_subjects([name], spec), [column for line in span.lines for column in line], out, disk, retry)
    remove_ours(grid.out, *FILES)  # an earlier answer must not pass for this one's
    with pool_for_runs(1, spec.device, 1) as pool:
        found = span.search(grid, pool)
    command = command_line("bisect", [name], spec, **{"releases" if releases else "commits": span.shown})
    return write_bisection(found, command, span.notes)


def write_bisection(found: Bisection, command: str, notes: list[str]) -> tuple[str, int]:
    """Gives the text, and the exit status."""
    before, after = found.change or (None, None)
    conclusion, clean = _conclude(found), redactor(found.grid.out)
    compare = f"{UPSTREAM}/compare/v{before}...v{after}" if isinstance(before, Release) else None
    caveats = notes + gathered((str(column), found.result(column).caveats) for column in found.verdicts)
    paragraphs = [f"{markdown.code(found.name)}: {conclusion.sentence}"]
    if failing := next(filter(None, map(found.failing_arm, found.change or ())), None):
        paragraphs.append(f"The failure: {markdown.code(failing.detail[:300])}")
    if compare:
        paragraphs.append(f"Changes between the two: {compare}")
    rows = [f"| {column} | {_verdict_with_reason(found, column)} |" for column in found.verdicts]
    paragraphs.append("\n".join(["| vLLM | Verdict |", "|---|---|", *rows]))
    paragraphs += [f"Warning: {markdown.prose(caveat)}" for caveat in caveats]
    paragraphs.append(f"Run on {_what_ran(found)}, with {markdown.code(command)}.")
    text = clean("\n\n".join(paragraphs) + "\n")
    record = {
        "format": 1,
        "defect": found.name,
        "before": before and _in_full(before),
        "after": after and _in_full(after),
        "between": [_in_full(column) for column in found.between],
        "verdicts": {_in_full(column): verdict for column, verdict in found.verdicts.items()},
        "compare": compare,
        "caveats": redact_tree(caveats, clean),
    }
    for name, content in zip(FILES, (text, json.dumps(record, indent=1)), strict=True):
        write_ours(found.grid.out, name, content)
    return text, conclusion.status


def _conclude(found: Bisection) -> Conclusion:
    gave_up = ""
    if len(found.passed_over) == MOST_PASSED_OVER:
        gave_up = f" The search gave up after {MOST_PASSED_OVER} that could not be judged."
    if found.change is None:
        kind, judged = "commits" if isinstance(found.columns[0], Commit) else "releases", found.judged
        if len(judged) < 2:
            return Conclusion(f"fewer than two of these {kind} could be judged.{gave_up}", 125)
        same = f"both {judged[0]} and {judged[-1]} give `{found.verdicts[judged[0]]}`"
        sentence = f"{same}, so there is no change to look for. The {kind} between them were not run."
        return Conclusion(sentence, 125 if found.passed_over else 1)
    before, after = found.change
    what = "fixed" if found.verdicts[before] == "reproduced" else "introduced"
    is_open, gaps = bool(found.between), []
    if found.between:
        more = f" and {len(found.between) - 10} more" if len(found.between) > 10 else ""
        gaps.append(f"Could not be judged: {', '.join(map(str, found.between[:10]))}{more}.{gave_up}")
    if isinstance(before, Release):
        if left_out := [str(each) for each in find_releases(f"{before}..{after}") if each not in found.columns]:
            gaps.append(f"Not in --releases: {', '.join(left_out)}.")
    elif len(set(lenders := [_lender(found, before), _lender(found, after)])) > 1:
        is_open = True
        gaps.append(f"They ran over different releases, {' and '.join(lenders)}, so a dependency may be the cause.")
    if gaps:
        return Conclusion(
            f"{what} after {_named(before)}, and at or before {_named(after)}. {' '.join(gaps)}", 125 if is_open else 0
        )
    kind = "commit" if isinstance(after, Commit) else "release"
    return Conclusion(f"{what} in {_named(after)}. The {kind} before it is {before}.", 0)


def _lender(found: Bisection, column: Column) -> str:
    rebuild = found.result(column).stock_build
    return rebuild.release if rebuild and rebuild.commit else ""


def _named(column: Column) -> str:
    return f"{column.id} ({markdown.code(column.subject[:200])})" if isinstance(column, Commit) else str(column)


def _in_full(column: Column) -> str:
    return column.id if isinstance(column, Commit) else str(column)


def _verdict_with_reason(found: Bisection, column: Column) -> str:
    if column not in found.passed_over:
        return found.verdicts[column]
    why = found.passed_over[column].partition(" Next: ")[0]  # that step is for `check`
    return f"{found.verdicts[column]}: " + markdown.code(why[:300]).replace("|", "\\|")


def _what_ran(found: Bisection) -> str:
    lenders = sorted({_lender(found, column) for column in found.verdicts} - {""})
    builds = (
        f"each commit's Python files over the wheel of {' or '.join(lenders)}" if lenders else "the official wheels"
    )
    devices = sorted({arm.device.upper() for column in found.verdicts for arm in found.result(column).arms})
    return f"{builds}, on {' and '.join(devices)}" if devices else builds
