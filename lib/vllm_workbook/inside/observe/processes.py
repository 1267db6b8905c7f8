"""Gives every process of an arm the build under test, and reports the ones that are killed."""

import ctypes
import importlib.abc
import importlib.machinery
import mmap
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..events import ChildExited, ChildKilled, KillSent, emit
from ..hooks import when_imported, wrap
from ..order import ADDED_PACKAGES, FILE, MAIN_PROCESS, is_installed, order
from ..settings import common_variables, cpu_variables
from .stopping import note_signal


class _Pin(importlib.abc.MetaPathFinder):
    """`import vllm` means the build under test, even for a script that sits in a checkout."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != "vllm":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, [str(Path(order.package).parent)])
        if spec is not None and order.is_script and order.device == "cpu":

            @wrap(spec.loader, "exec_module")
            def _(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
                from ..cpu.for_scripts import enter_cpu_mode

                enter_cpu_mode(order.version)
                execute(module)

        return spec


def install() -> None:
    sys.meta_path.insert(0, _Pin())
    # The supervisor looks for this mapping. A fork keeps it, and an interpreter that escaped us has none.
    with Path(order.site, FILE).open("rb") as file:
        mark = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mark))  # so that it outlasts the interpreter's own end

    @wrap(os, "waitpid")
    def _reaped(wait: Callable[..., tuple[int, int]], *args: Any) -> tuple[int, int]:
        pid, status = wait(*args)
        if pid and os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL:
            emit(ChildKilled(pid))
        return pid, status

    @wrap(sys, "exit")
    def _exits(leave: Callable[..., None], status: Any = None) -> None:
        caller = sys._getframe(2).f_code.co_filename
        if status and os.environ.get(MAIN_PROCESS) != str(os.getpid()) and not is_installed(caller):
            emit(ChildExited(str(status)[:200]))
        leave(status)

    @wrap(os, "kill")
    def _kills(kill: Callable[..., None], pid: int, number: int) -> None:
        if number == signal.SIGKILL and pid != os.getpid():
            emit(KillSent(max(pid, 0)))
        note_signal(pid, number)
        kill(pid, number)

    @wrap(os, "killpg")
    def _kills_group(kill: Callable[..., None], group: int, number: int) -> None:
        if number == signal.SIGKILL:
            emit(KillSent(0))  # any process
        note_signal(group, number)
        kill(group, number)


def keep_children_watched() -> None:
    """A child with its own `env=` would lose the fix and our hooks."""
    needed = {*common_variables(order.device), "PYTHONHASHSEED", "VLLM_CACHE_ROOT", "TRITON_CACHE_DIR"}
    if order.device == "cpu":
        needed |= cpu_variables(order.version, interpret_triton=True).keys()
    ours = {name: value for name, value in os.environ.items() if name in needed or name.startswith("WORKBOOK_")}

    def adapt(subprocess: ModuleType) -> None:
        @wrap(subprocess.Popen, "__init__")
        def _(start: Callable[..., None], *args: Any, env: Any = None, **kwargs: Any) -> None:
            given = os.environ if env is None else env
            variables = ours | {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
            others = [entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry != order.site]
            added = [folder for folder in [ours.get(ADDED_PACKAGES)] if folder not in others]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [order.site, *added, *others]))
            start(*args, env=variables, **kwargs)

    when_imported("subprocess", adapt)
