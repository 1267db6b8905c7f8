"""`matrix`: defects and scripts on every release of a range, with no fix in play."""

import functools

from rich.console import Console
from rich.table import Table

from ..builds.releases import find_releases
from ..matrix.page import write_matrix
from ..runner.devices import survey
from ..system.progress import progress
from .cluster import cluster
from .narration import short
from .ranges import RangeOptions, prepare
from .workers import MEMORY_OF_A_JOB, job_count, workers


def matrix(options: RangeOptions, span: str, jobs: int | None, ray: str | None) -> int:
    releases = find_releases(span)
    subjects, grid = prepare(options, releases, runs_here=not ray)
    names, total = [subject.name for subject in subjects], len(subjects) * len(releases)
    if grid.results:
        progress.print(f"{len(grid.results)} of {total} cells are done from an earlier run.")
    command = options.command("matrix", ("--releases", span))
    save = functools.partial(write_matrix, grid, names, list(map(str, releases)), command)
    if ray:
        with cluster(ray, MEMORY_OF_A_JOB, options.device == "cuda") as (executor, _):
            for _cell in grid.fill_on(executor, subjects, releases):
                save()
        save()
    else:
        device = survey(options.device or "auto")
        with workers(job_count(jobs, len(subjects), device), device) as executor:
            for release in releases:
                grid.fill(subjects, release, executor, total)
                save()
    grid.builds.settle()

    table = Table("Defect", *map(str, releases), box=None, pad_edge=False)
    for name in names:
        table.add_row(name, *(grid.verdict(name, release) for release in releases))
    Console(width=10_000, markup=False, highlight=False).print("", table, short(grid.out / "matrix.html"), sep="\n")
    for caveat in grid.caveats:
        print(f"Warning: {caveat}")
    if unsure := sum(grid.verdict(*key) == "inconclusive" for key in grid.results):
        progress.print(f"{unsure} of {total} cells are inconclusive. --retry runs them again.")
    return 125 if unsure else 0
