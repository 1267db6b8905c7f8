"""What `matrix` and `bisect` share: their options, and checking them before anything slow starts."""

from dataclasses import dataclass
from pathlib import Path

from ..builds.releases import Release, find_releases
from ..errors import InputError
from ..matrix.cells import Subject, read_subjects
from ..matrix.grid import Grid
from ..matrix.temporary_builds import TemporaryBuilds
from ..notebook.check import check_options
from ..results.folders import take_alone
from ..runner.devices import survey
from .again import command_line


@dataclass(frozen=True)
class RangeOptions:
    names: tuple[str, ...]
    releases: str
    symptom: str | None
    disk: float
    retry: bool
    out: Path
    device: str | None
    timeout: float | None

    def command(self, verb: str) -> str:
        options = [("--releases", self.releases), ("--symptom", self.symptom), ("--timeout", self.timeout)]
        return command_line(verb, [Path(name).name for name in self.names], options)


def prepare(
    options: RangeOptions, fewest_releases: int = 1, runs_here: bool = True
) -> tuple[list[Subject], list[Release], Grid]:
    check_options(options.symptom, 1, (), None)
    if not options.disk >= 0:
        raise InputError(f"--disk takes a number of gigabytes, not {options.disk:g}.")
    if runs_here or options.device != "cuda":
        survey(options.device or "auto")
    subjects = read_subjects(list(options.names), options.symptom, options.device, options.timeout)
    releases = find_releases(options.releases)
    if len(releases) < fewest_releases:
        raise InputError(f"--releases {options.releases} is one release. Give a range, such as 0.28.0..0.35.0.")
    out = take_alone(options.out)
    grid = Grid(out, TemporaryBuilds(out, options.disk), options.retry)
    grid.recall(subjects, releases)
    grid.builds.check([each for each in releases if any((s.name, each) not in grid.results for s in subjects)])
    return subjects, releases, grid
