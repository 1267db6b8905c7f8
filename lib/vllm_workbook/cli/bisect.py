"""`bisect`: the two releases between which a verdict changes."""

import json

from ..builds.releases import Release, find_releases
from ..catalogue.entries import UPSTREAM
from ..matrix.grid import DEFINITE
from ..matrix.search import find_change
from ..runner.devices import survey
from .narration import short
from .ranges import RangeOptions, prepare
from .workers import workers


def bisect(options: RangeOptions) -> int:
    [subject], releases, grid = prepare(options, fewest_releases=2)
    for name in ("bisect.json", "bisect.md"):  # an earlier answer must not pass for this one's
        (grid.out / name).unlink(missing_ok=True)
    asked: list[Release] = []

    with workers(1, survey(options.device or "auto")) as executor:

        def ask(release: Release) -> str | None:
            grid.fill([subject], release, executor)
            asked.append(release)
            verdict = grid.verdict(subject.name, release)
            return verdict if verdict in DEFINITE else None

        change = find_change(releases, ask)
    grid.builds.settle()

    verdicts = {str(release): grid.verdict(subject.name, release) for release in sorted(asked)}
    before, after = map(str, change) if change else (None, None)
    between = [str(release) for release in releases if change and change[0] < release < change[1]]
    span = find_releases(f"{before}..{after}") if change else []
    left_out = [str(release) for release in span if release not in releases]
    compare = change and f"{UPSTREAM}/compare/v{before}...v{after}"
    finding, status = _finding(verdicts, before, after, between, left_out)
    devices = " and ".join(sorted({a.device.upper() for each in asked for a in grid.results[subject.name, each].arms}))
    lines = [f"`{subject.name}`: {finding}"]
    if compare:
        lines.append(f"Changes between the two: {compare}")
    lines.append("\n".join(["| vLLM | Verdict |", "|---|---|", *(f"| {r} | {v} |" for r, v in verdicts.items())]))
    where = f"the official wheels, on {devices}" if devices else "the official wheels"
    lines.append(f"Run on {where}, with `{options.command('bisect')}`.")
    text = "\n\n".join(lines) + "\n"
    found = {"format": 1, "defect": subject.name, "before": before, "after": after, "between": between}
    (grid.out / "bisect.md").write_text(text, encoding="utf-8")
    (grid.out / "bisect.json").write_text(json.dumps(found | {"verdicts": verdicts, "compare": compare}, indent=1))
    print(f"\n{text}\nThis text is in {short(grid.out / 'bisect.md')}.")
    return status


def _finding(
    verdicts: dict[str, str], before: str | None, after: str | None, between: list[str], left_out: list[str]
) -> tuple[str, int]:
    """A sentence, and the exit status."""
    if before is None or after is None:
        judged = [release for release, verdict in verdicts.items() if verdict in DEFINITE]
        if len(judged) < 2:
            return "fewer than two of these releases could be judged.", 125
        same = f"both {judged[0]} and {judged[-1]} give `{verdicts[judged[0]]}`, so there is no change to look for."
        return f"{same} The releases between them were not run.", 1 if len(judged) == len(verdicts) else 125
    what = "fixed" if verdicts[before] == "reproduced" else "introduced"
    gaps = []
    if between:
        gaps.append(f"Could not be judged: {', '.join(between)}.")
    if left_out:
        gaps.append(f"Not in --releases: {', '.join(left_out)}.")
    if gaps:
        return f"{what} after {before}, and by {after}. {' '.join(gaps)}", 125 if between else 0
    return f"{what} in {after}. The release before it is {before}.", 0
