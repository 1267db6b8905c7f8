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
    columns: Sequence[Column]
    if releases is not None and commits is None:
        columns, over = find_releases(releases), ("--releases", releases)
        if len(columns) < 2:
            raise InputError(f"--releases {releases} is one release. Give a range, such as 0.28.0..0.36.0.")
    elif commits is not None and releases is None:
        span = find_commits(commits)
        columns, over, notes = span.commits, ("--commits", span.shown), [span.note] if span.note else []
        if device.kind == "cuda":
            columns, why_not = as_wheels(span.commits)
            notes += why_not
    else:
        raise InputError("Give either --releases A..B or --commits FOLDER@GOOD..BAD.")
    [subject], grid = prepare(options, columns)
    remove_ours(grid.out, *FILES)  # an earlier answer must not pass for this one's
    found = Bisection(grid, subject, columns)
    with workers(1, device) as executor:
        found.search(executor)
    grid.builds.settle()
    text, status = write_bisection(found, options.command("bisect", over), notes)
    print(f"\n{text}\nThis text is in {short(grid.out / FILES[0])}.")
    return status
