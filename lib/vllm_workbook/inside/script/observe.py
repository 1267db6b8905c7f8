"""Loaded as sitecustomize. Reports which vLLM each process imports, and every exception that matters."""

import argparse
import faulthandler
import importlib.abc
import importlib.machinery
import itertools
import json
import logging
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..events import emit
from ..hooks import when_imported, wrap
from ..main import describe, describe_build
from ..tracebacks import FATAL
from . import MAIN_PROCESS, ORDER

_MOST_ERRORS = 50  # from one process
_errors = itertools.count()


def report_error(error: BaseException, fatal: bool) -> None:
    if next(_errors) < _MOST_ERRORS:
        emit("error", describe(error) | {"fatal": fatal, "main": os.environ[MAIN_PROCESS] == str(os.getpid())})


class _Pin(importlib.abc.MetaPathFinder):
    """`import vllm` means the build under test, even for a script that sits in a checkout."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != "vllm":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, [str(Path(self.order["package"]).parent)])
        assert spec is not None

        @wrap(spec.loader, "exec_module")
        def _(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
            emit("imported", True)
            if self.order["device"] == "cpu":
                from .cpu import enter_cpu_mode

                enter_cpu_mode(self.order["version"])
            execute(module)

        return spec


def install() -> None:
    order = json.loads(Path(os.environ[ORDER]).read_text())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    sys.dont_write_bytecode = True  # not beside the user's files
    sys.path += order["import_paths"]
    sys.meta_path.insert(0, _Pin(order))
    when_imported("vllm.platforms", _report_platform)
    when_imported("vllm.v1.executor.abstract", _report_engines)
    _report_errors()
    _keep_to_loopback()
    if os.environ[MAIN_PROCESS] == str(os.getpid()):
        if order["preamble"] is not None:
            from .warm import fork_for_each_run

            fork_for_each_run(Path(os.environ[ORDER]).parent, order)
        package = Path(order["package"])
        emit(
            "identity",
            describe_build(package, order["patched"]) | {"vllm": _version(package, order), "device": order["device"]},
        )
        _report_neighbours(Path(order["script"]).parent)


def _version(package: Path, order: dict[str, Any]) -> str:
    """What `vllm.__version__` is, read without an import that would come before the script's own set-up."""
    file = package / "_version.py"
    found = file.exists() and re.search(r"""^__version__ = (?:version = )?['"](.*)['"]""", file.read_text(), re.M)
    return found[1] if found else str(order["version"])


def _report_platform(module: ModuleType) -> None:
    @wrap(module, "resolve_current_platform_cls_qualname")
    def _(resolve: Callable[[], str]) -> str:
        emit("platform", name := resolve())
        return name


def _report_engines(module: ModuleType) -> None:
    @wrap(module.Executor, "__init__")
    def _(start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        emit("engine", True)
        start(*args, **kwargs)


def _report_errors() -> None:
    """Here, and not from the log, because a script may send its server's output anywhere."""

    @wrap(sys, "excepthook")
    def _uncaught(show: Callable[..., None], kind: type, error: BaseException, traceback: Any) -> None:
        report_error(error, fatal=True)
        show(kind, error, traceback)

    @wrap(logging.Logger, "callHandlers")
    def _logged(call: Callable[..., None], logger: logging.Logger, entry: logging.LogRecord) -> None:
        if entry.levelno >= logging.ERROR and entry.exc_info and entry.exc_info[1]:
            report_error(entry.exc_info[1], fatal=bool(FATAL.search(str(entry.msg))))
        call(logger, entry)

    @wrap(argparse.ArgumentParser, "error")
    def _usage(refuse: Callable[..., None], parser: argparse.ArgumentParser, message: str) -> None:
        if not any(kind.__module__.startswith("vllm.") for kind in type(parser).__mro__):
            emit("usage", message)
        refuse(parser, message)


def _keep_to_loopback() -> None:
    @wrap(socket.socket, "bind")
    def _(bind: Callable[..., None], sock: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and address[0] in ("", "0.0.0.0", "::") and "vllm" in sys.modules:
            if address[1]:  # port 0 is only someone looking for a free one
                emit("override", "servers listen on loopback only")
            address = ("::1" if sock.family == socket.AF_INET6 else "127.0.0.1", *address[1:])
        bind(sock, address)


def _report_neighbours(folder: Path) -> None:
    """Which files beside the script it reads, so that a bundle can carry them."""
    seen: set[str] = set()
    prefix = os.path.join(folder, "")  # noqa: PTH118
    ours = (sys.prefix, sys.base_prefix, str(Path(os.environ[ORDER]).parent))

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(details[0], (str, Path)) and len(seen) < 1000:
            name = os.path.abspath(details[0])  # noqa: PTH100
            if name.startswith(prefix) and not name.startswith(ours) and name not in seen:
                seen.add(name)  # a file that is first written is the script's own output
                if details[2] & os.O_ACCMODE == os.O_RDONLY:
                    emit("neighbour", name.removeprefix(prefix))

    sys.addaudithook(audit)
