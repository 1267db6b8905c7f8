"""Keeps warm parents, and forks arms from them. Most of a cold arm's time goes into importing vLLM."""

import atexit
import contextlib
import json
import math
import os
import select
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from ..builds.build import Build
from .cold import Finished, start_supervised, stop_supervised
from .devices import Device
from .site import lay_site, new_scratch, scratch_variables

COLD = "VLLM_WORKBOOK_COLD"
_MOST_PARENTS = 3
_ROOM_FOR_ANOTHER = 3 * 2**30  # a parent takes about 1 GB, and its arm needs room too


class Parent:
    def __init__(self, build: Build, environment: dict[str, str]) -> None:
        self._build, self._files, self._environment = build, _file_states(build), environment
        self._scratch = new_scratch()
        self._folder = Path(self._scratch.name)
        self._read: set[str] = set()
        self._link: socket.socket | None = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self._folder / "socket"))
        self._listener.listen()
        lay_site(self._folder / "site", build, Device("cpu"))
        self._supervisor = start_supervised(
            build, "parent", self._folder / "socket", environment, self._folder, self._folder / "log", math.inf
        )

    def ready(self, timeout: float) -> bool:
        """False if it died or hung while importing. A cold arm then shows why."""
        ended = self._supervisor.stdout
        waiting_for: list[Any] = [ended] if self._link else [ended, self._listener]
        readable = select.select(waiting_for, [], [], 0 if self._link else timeout)[0]
        if readable == [self._listener]:
            self._link = self._listener.accept()[0]
            self._read = set(json.loads(self._link.recv(2**17)))
        return self._link is not None and ended not in readable

    def suits(self, build: Build, environment: dict[str, str]) -> bool:
        """Only vLLM's own variables may differ, and only those that it did not look at while importing."""
        differing = self._differences(environment)
        unread = self._link is not None and all(
            name.startswith("VLLM_") and name not in self._read for name in differing
        )
        return build == self._build and (unread or not differing) and _file_states(build) == self._files

    def _differences(self, environment: dict[str, str]) -> dict[str, str | None]:
        return {name: environment.get(name) for name, _ in environment.items() ^ self._environment.items()}

    @contextlib.contextmanager
    def run(self, order: str, environment: dict[str, str], log: Path, timeout: float) -> Iterator[Finished]:
        assert self._link is not None
        ours, theirs = socket.socketpair()
        with new_scratch(self._folder) as name, ours, ours.makefile("rb") as replies:
            scratch = Path(name)
            (scratch / "job.json").write_text(order)
            changes = self._differences(environment) | scratch_variables(scratch)
            message = {"scratch": name, "log": str(log), "timeout": timeout, "env": changes}
            with theirs:
                socket.send_fds(self._link, [json.dumps(message).encode()], [theirs.fileno()])
            try:
                line = replies.readline()
                if not line:
                    discard(self)  # nobody else can end the arm's processes now
                yield Finished(scratch, self._folder / "site", json.loads(line) if line else None, warm=True)
            finally:
                ours.shutdown(socket.SHUT_WR)
                replies.read()  # ends when the arm's supervisor has cleaned up

    def close(self) -> None:
        for each in filter(None, (self._link, self._listener)):
            each.close()
        stop_supervised(self._supervisor)
        self._scratch.cleanup()


_parents: list[Parent] = []  # the most recently used comes last


def parent_for(build: Build, device: Device, environment: dict[str, str], timeout: float) -> Parent | None:
    """None where the arm must start cold. That includes CUDA, since imports there may touch the driver."""
    if device.kind != "cpu" or os.environ.get(COLD, "0") not in ("", "0"):
        return None
    parent = next((parent for parent in _parents if parent.suits(build, environment)), None)
    if parent is None:
        while _parents and (len(_parents) >= _MOST_PARENTS or psutil.virtual_memory().available < _ROOM_FOR_ANOTHER):
            discard(_parents[0])
        parent = Parent(build, environment)
    else:
        _parents.remove(parent)
    _parents.append(parent)
    if parent.ready(timeout):
        return parent
    discard(parent)
    return None


def discard(parent: Parent) -> None:
    _parents.remove(parent)
    parent.close()


@atexit.register
def discard_all() -> None:
    while _parents:
        discard(_parents[0])


def _file_states(build: Build) -> int:
    """A parent holds the code as it was. Someone who edits their own vLLM must get a new one."""
    states = []
    for folder, _, names in os.walk(build.package):
        for name in names:
            if name.endswith((".py", ".so")):
                with contextlib.suppress(OSError):
                    stat = Path(folder, name).stat()
                    states.append((folder, name, stat.st_mtime_ns, stat.st_size))
    return hash(frozenset(states))
