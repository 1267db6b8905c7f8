"""Which cell each arm came from, so that a verdict follows the cells as they are now."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

from ..experiment.experiment import Experiment
from ..results.result import ArmRecord

_following: dict[Path, "Cells"] = {}


@dataclass(frozen=True)
class _Origin:
    cell: str
    execution: int


class Cells:
    """A cell that runs again replaces its arms, except true repeats, which are counted. A deleted one loses them."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        shell: Any = get_ipython()
        self._shell = shell
        self._origins: dict[str, _Origin] = {}  # by log
        self._running: _Origin | None = None
        self._executions = 0
        if earlier := _following.get(experiment.folder):  # a case that is made again takes over its folder
            earlier._listen(self._shell.events.unregister)
        if hasattr(self._shell, "get_parent"):
            _following[experiment.folder] = self
            self._listen(self._shell.events.register)
            self._begin()

    def add(self, arm: ArmRecord) -> None:
        if self._running:
            self._origins[arm.log] = self._running

    def sweep(self, _: object = None) -> None:
        """Drop the arms that this cell had before, and has not had again."""
        result, running = self._experiment.result, self._running
        if running is None:
            return
        arms = [arm for arm in result.arms + result.extras if self._origins.get(arm.log) == running]
        again = {(arm.role, arm.inputs) for arm in arms}

        def is_outdated(arm: ArmRecord) -> bool:
            was = self._origins.get(arm.log)
            is_earlier = was is not None and was.cell == running.cell and was != running
            return is_earlier and ((arm.role, arm.inputs) not in again or arm.outcome == "could-not-run")

        if any(map(is_outdated, result.arms + result.extras)):
            self._experiment.drop(is_outdated)

    def _begin(self, _: object = None) -> None:
        metadata = self._shell.get_parent().get("metadata", {})
        self._executions += 1
        self._running = _Origin(metadata["cellId"], self._executions) if metadata.get("cellId") else None
        if gone := {log for log, origin in self._origins.items() if origin.cell in metadata.get("deletedCells", ())}:
            self._experiment.drop(lambda arm: arm.log in gone)

    def _listen(self, change: Callable[[str, Any], None]) -> None:
        change("pre_run_cell", self._begin)
        change("post_run_cell", self.sweep)
