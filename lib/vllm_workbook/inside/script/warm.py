"""Turns a script's interpreter into a warm parent, just before the script would start."""

import atexit
import gc
import itertools
import json
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ..events import LibrariesImported, emit
from ..order import order
from ..process.forking import serve_forks
from ..process.imports import Watcher


def fork_for_each_run(folder: Path, job: dict[str, Any]) -> dict[str, Any]:
    """Returns in each fork, with that run's job. If the imports fail, a cold run will show why."""
    gc.disable()  # the imports take a fifth less
    exec(job["preamble"], {})
    scratch = serve_forks(folder, order.device, set())["scratch"]
    _report_imports()
    return dict(json.loads(Path(scratch, "job.json").read_text()))


def _report_imports() -> None:
    """The libraries that the script goes on to import, until it changes a variable that they might read."""
    homes = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")] + [order.package]
    libraries = tuple(f"{home}/" for home in homes)

    def is_library(module: dict[str, Any]) -> bool:
        return str(module.get("__file__")).startswith(libraries)

    def is_the_users(module: dict[str, Any]) -> bool:
        return not is_library(module) and not str(module.get("__name__")).startswith(("vllm_workbook", "_pytest"))

    watching = Watcher(is_the_users)
    watcher, pid = watching.watching(), os.getpid()
    watcher.__enter__()

    @atexit.register
    def _() -> None:
        watcher.__exit__(None, None, None)
        steps = itertools.takewhile(lambda step: step.kind == "import", watching.trail)
        if os.getpid() == pid:
            names = [step.name for step in steps if is_library(getattr(sys.modules[step.name], "__dict__", {}))]
            emit(LibrariesImported(names))
