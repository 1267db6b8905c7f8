"""Turns a script's interpreter into a warm parent, just before the script would start."""

import atexit
import gc
import json
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ..events import LibrariesImported, VariableSet, disclose, emit
from ..order import order
from ..process.forking import serve_forks
from ..process.imports import Step, Trail, Watcher, is_vllm, without_vllm

_NOT_THE_USERS = ("vllm_workbook", "_pytest")


def fork_for_each_run(folder: Path, job: dict[str, Any]) -> dict[str, Any]:
    """Returns in each fork, with that run's job. If the imports fail, a cold run will show why."""
    gc.disable()  # the imports take a fifth less
    watcher = _ScriptWatcher()
    watching = watcher.watching()
    watching.__enter__()
    exec(job["preamble"], {})
    scratch = serve_forks(folder, order.device, set())["scratch"]
    watcher.begin_run()
    atexit.register(watching.__exit__, None, None, None)
    atexit.register(watcher.report, os.getpid())
    return dict(json.loads(Path(scratch, "job.json").read_text()))


class _ScriptWatcher(Watcher):
    """Finds the libraries that the script imports, until it changes a variable that they might read."""

    def __init__(self) -> None:
        super().__init__(is_vllm)
        homes = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")] + [order.package]
        self._libraries = tuple(f"{home}/" for home in homes)
        self._before_the_run: Trail = []
        self._before_a_change: list[Trail] = []

    def begin_run(self) -> None:
        self._before_the_run, self._trail, self._before_a_change = self._trail, [], []

    def note(self, change: Step, caller: dict[str, Any]) -> None:
        is_ours = str(caller.get("__package__")).startswith(_NOT_THE_USERS)
        if caller.get("__name__") == "_pytest.monkeypatch" or not (is_ours or self._is_library(caller)):
            disclose(VariableSet(change.name))
            self._before_a_change = self._before_a_change or [self.trail]
        super().note(change, caller)

    def report(self, pid: int) -> None:
        if os.getpid() != pid:
            return
        # On CUDA, a worker's modules would start the driver.
        later = self._of_libraries([*self._before_a_change, self.trail][0]) if order.device == "cpu" else []
        self._trail = self._before_the_run
        emit(LibrariesImported(without_vllm(self._of_libraries(self.trail) + later)))

    def _of_libraries(self, trail: Trail) -> Trail:
        return [
            step
            for step in trail
            if step.kind == "variable" or self._is_library(getattr(sys.modules.get(step.name), "__dict__", {}))
        ]

    def _is_library(self, module: dict[str, Any]) -> bool:
        return str(module.get("__file__")).startswith(self._libraries)
