"""Turns a script's interpreter into a warm parent, just before the script would start."""

import atexit
import gc
import itertools
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from ..events import emit
from ..forking import serve_forks
from ..imports import Watcher
from . import MAIN_PROCESS


def fork_for_each_run(folder: Path, order: dict[str, Any]) -> None:
    """Returns in each fork, where Python then runs the script as it always does."""
    gc.disable()  # the imports take a fifth less
    try:
        exec(order["preamble"], {})
        serve_forks(folder, order["device"], set())
    except BaseException:  # the script must not run in the parent; a cold run will show what went wrong
        traceback.print_exc()
        os._exit(1)
    os.environ[MAIN_PROCESS] = str(os.getpid())
    os.chdir(order["cwd"])
    _report_imports(order)


def _report_imports(order: dict[str, Any]) -> None:
    """The libraries that the script goes on to import, until it changes a variable that they might read."""
    homes = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")] + [order["package"]]
    libraries = tuple(f"{home}/" for home in homes)

    def is_library(module: dict[str, Any]) -> bool:
        return str(module.get("__file__")).startswith(libraries)

    watching = Watcher(lambda module: not is_library(module) and "vllm_workbook" not in str(module.get("__name__")))
    watcher, pid = watching.watching(), os.getpid()
    watcher.__enter__()

    @atexit.register
    def _() -> None:
        watcher.__exit__(None, None, None)
        steps = itertools.takewhile(lambda step: len(step) == 1, watching.trail)
        if os.getpid() == pid:
            emit("trail", [step for step in steps if is_library(getattr(sys.modules[step[0]], "__dict__", {}))])
