"""What `matrix` and `bisect` share: their options, and checking them before anything slow starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..builds.releases import Release
from ..errors import InputError
from ..matrix.cells import Subject, read_subjects
from ..matrix.grid import Column, Grid
from ..matrix.temporary_builds import TemporaryBuilds
from ..notebook.check import check_options
from ..results.folders import take_alone
from ..runner.devices import survey
from .again import Option, command_line


@dataclass(frozen=True)
class RangeOptions:
    names: tuple[str, ...]
    symptom: str | None
    disk: float
    retry: bool
    out: Path
    device: str | None
    timeout: float | None

    def command(self, verb: str, over: Option) -> str:
        options = [over, ("--symptom", self.symptom), ("--timeout", self.timeout)]
        return command_line(verb, [Path(name).name for name in self.names], options)


def prepare(options: RangeOptions, columns: Sequence[Column], runs_here: bool = True) -> tuple[list[Subject], Grid]:
    check_options(options.symptom, 1, (), None)
    if not options.disk >= 0:
        raise InputError(f"--disk takes a number of gigabytes, not {options.disk:g}.")
    if runs_here or options.device != "cuda":
        survey(options.device or "auto")
    subjects = read_subjects(list(options.names), options.symptom, options.device, options.timeout)
    out = take_alone(options.out)
    grid = Grid(out, TemporaryBuilds(out, options.disk), options.retry)
    grid.recall(subjects, columns)
    left = [each for each in columns if any((subject.name, each) not in grid.results for subject in subjects)]
    grid.builds.check([each for each in left if isinstance(each, Release)])
    return subjects, grid
