"""`bisect`: the two releases or commits between which a verdict changes."""

from collections.abc import Sequence

from ..builds.releases import find_releases
from ..errors import InputError
from ..matrix.bisection import Bisection
from ..matrix.bisection_text import FILES, write_bisection
from ..matrix.commits import as_wheels, find_commits
from ..matrix.grid import Column
from ..runner.devices import survey
from ..system.ownership import remove_ours
from .narration import short
from .ranges import RangeOptions, prepare
from .workers import workers


def bisect(options: RangeOptions, releases: str | None, commits: str | None) -> int:
    device, notes = survey(options.device or "auto"), []
    lines: Sequence[Sequence[Column]]
    if releases is not None and commits is None:
        lines, over = [find_releases(releases)], ("--releases", releases)
        if len(lines[0]) < 2:
            raise InputError(f"--releases {releases} is one release. Give a range, such as 0.28.0..0.36.0.")
    elif commits is not None and releases is None:
        span = find_commits(commits)
        lines, over, notes = span.lines, ("--commits", span.shown), [span.note] if span.note else []
        if device.kind == "cuda":
            tried = [as_wheels(line) for line in span.lines]
            lines, notes = [line for line, _ in tried], notes + [why for _, whys in tried for why in whys]
    else:
        raise InputError("Give either --releases A..B or --commits FOLDER@GOOD..BAD.")
    [subject], grid = prepare(options, [column for line in lines for column in line])
    remove_ours(grid.out, *FILES)  # an earlier answer must not pass for this one's
    found, *others = [Bisection(grid, subject, line) for line in lines]
    with workers(1, device) as executor:
        found.search(executor)
        if others and found.change is None:  # BAD is as the two were when they parted, so GOOD may have changed
            others[0].search(executor)
            if others[0].change or others[0].passed_over:
                found = others[0]
            else:
                notes.append(f"The other end, {lines[1][-1]}, gives the same.")
    grid.builds.settle()
    text, status = write_bisection(found, options.command("bisect", over), notes)
    print(f"\n{text}\nThis text is in {short(grid.out / FILES[0])}.")
    return status
