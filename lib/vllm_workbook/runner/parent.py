"""The host's handle on one warm parent."""

import contextlib
import json
import math
import os
import select
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..builds.record import file_states
from ..inside.process.imports import Trail
from ..inside.process.supervisor import open_log
from ..system.locations import new_scratch
from .cold import Finished, start_in_build, stop_supervised
from .devices import Device
from .site import lay_site, scratch_variables, with_site

_SECONDS_TO_CLEAN_UP = 120


def _editable_files(build: Build) -> object:
    """Someone who edits their own vLLM must get a new parent. An edited release is refused."""
    return None if build.release else file_states(build.package)


class Parent:
    """Call `start`, then `ready`. One that was never ready stays so, which saves trying again for each arm."""

    def __init__(
        self,
        build: Build,
        device: Device,
        environment: dict[str, str],
        base: "Parent | None" = None,
        for_script: bool = False,
    ) -> None:
        self.build, self.base, self._environment = build, base, environment
        self._files = _editable_files(build)
        self._scratch = new_scratch(base.folder if base else None)
        self.folder: Path = Path(self._scratch.name)
        self.site = self.folder / "site"
        self._closing = contextlib.ExitStack()
        self._closing.callback(self._scratch.cleanup)
        self._read: set[str] = set()
        self._link: socket.socket | None = None
        self._is_importing = False
        self._ended: Any = None  # becomes readable when the parent is gone
        self._listener = self._closing.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._listener.bind(str(self.folder / "socket"))
        self._listener.listen()
        lay_site(self.site, build, device, for_script)

    def start(self, module: str, plan: str) -> None:
        (self.folder / "job.json").write_text(plan)
        log = self.folder / "log"
        if self.base:
            variables = self.base._differences(self._environment)
            variables["PYTHONPATH"] = with_site(self._environment, self.site)["PYTHONPATH"]
            self._ended = self._closing.enter_context(self.base._fork(self.folder, variables, log, math.inf))
        else:
            supervisor = start_in_build(self.build, module, self.folder, self._environment, log, math.inf)
            self._ended = supervisor.stdout
            self._closing.callback(stop_supervised, supervisor)

    @property
    def died_in_service(self) -> bool:
        return self._link is not None and not self.ready(0)

    def ready(self, timeout: float) -> bool:
        """False if it died or hung while importing. A cold arm then shows why."""
        if self._ended is not None and self._link is None and self._readable(self._listener, timeout):
            self._link = self._closing.enter_context(self._listener.accept()[0])
            self._read = set(json.loads(self._link.recv(2**17) or "[]"))
        if self._is_importing and self._link is not None and self._ended is not None:
            has_answered = self._readable(self._link, timeout)
            self._is_importing = False  # only now, so that an interrupted wait can go on later
            if not (has_answered and self._link.recv(2**17)):
                self.close()
        if self._link is None or (self._ended is not None and select.select([self._ended], [], [], 0)[0]):
            self.close()
        return self._ended is not None

    def _readable(self, source: socket.socket, timeout: float) -> bool:
        return select.select([self._ended, source], [], [], timeout)[0] == [source]

    def suits(self, build: Build, environment: dict[str, str]) -> bool:
        """Only vLLM's own variables may differ, and only those that it did not look at while importing."""
        differing = self._differences(environment)
        unread = self._link is not None and all(n.startswith("VLLM_") and n not in self._read for n in differing)
        return build == self.build and (unread or not differing) and _editable_files(build) == self._files

    def _differences(self, environment: dict[str, str]) -> dict[str, str | None]:
        return {name: environment.get(name) for name, _ in environment.items() ^ self._environment.items()}

    def follow(self, trail: Trail) -> None:
        """Start to import more, which `ready` waits for. If that fails, the parent ends."""
        assert self._link is not None
        (path := self.folder / "trail.json").write_text(json.dumps(trail))
        self._link.send(json.dumps({"trail": str(path)}).encode())
        self._is_importing = True

    @contextlib.contextmanager
    def _fork(self, scratch: Path, env: Mapping[str, str | None], log: Path, timeout: float) -> Iterator[socket.socket]:
        assert self._link is not None
        changes = {**env, **scratch_variables(scratch, self.build)}
        order = {"scratch": str(scratch), "timeout": timeout, "env": changes}
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, os.fdopen(open_log(log), "wb") as file:  # a confined parent could not open it
                socket.send_fds(self._link, [json.dumps(order).encode()], [theirs.fileno(), file.fileno()])
            # The fork's own supervisor keeps the time limit, unless a stranger's code has stopped it.
            ours.settimeout(timeout + _SECONDS_TO_CLEAN_UP if timeout < math.inf else None)
            try:
                yield ours
            finally:
                ours.shutdown(socket.SHUT_WR)
                with contextlib.suppress(ConnectionError):
                    while ours.recv(2**16):  # ends when the child's supervisor has cleaned up
                        pass

    @contextlib.contextmanager
    def run(
        self, order: str, environment: dict[str, str], extra: dict[str, str], log: Path, timeout: float
    ) -> Iterator[Finished]:
        """`extra` are variables that only the workbook reads."""
        with new_scratch(self.folder) as name:
            (Path(name) / "job.json").write_text(order)
            with (
                self._fork(Path(name), self._differences(environment) | extra, log, timeout) as channel,
                channel.makefile("rb") as replies,
            ):
                if not (line := replies.readline()):
                    self.close()  # nobody else can end the arm's processes now
                yield Finished(Path(name), self.site, json.loads(line) if line else None, warm=True)

    def close(self) -> None:
        self._ended = None
        self._closing.close()
