"""Starts a build's interpreter under a supervisor that ends it when we go."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ..builds.build import Build
from ..confining.confinement import Confinement
from ..system.locations import PACKAGE, new_scratch
from .devices import Device
from .site import lay_site, scratch_variables, with_site


@dataclass(frozen=True)
class Finished:
    """An arm whose processes are gone, and whose folders are still there."""

    scratch: Path
    site: Path
    report: dict[str, Any] | None  # None if its supervisor was killed
    warm: bool = False


def start_in_build(
    build: Build, module: str, scratch: Path, environment: dict[str, str], log: Path, seconds: float
) -> subprocess.Popen[bytes]:
    command = [str(build.python), "-m", f"vllm_workbook.inside.{module}", str(scratch)]
    variables = with_site(environment, scratch / "site") | scratch_variables(scratch, build)
    return start_supervised(command, scratch, variables, log, seconds, build.confinement)


def start_supervised(
    command: list[str],
    scratch: Path,
    variables: dict[str, str],
    log: Path,
    seconds: float,
    confinement: Confinement | None,
) -> subprocess.Popen[bytes]:
    """Closing the supervisor's standard input ends everything that it started."""
    plain = [sys.executable, "-I", str(PACKAGE / "inside/process/supervisor.py")]
    return subprocess.Popen(
        [*(confinement.supervisor() if confinement else plain), scratch, log, str(seconds), *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=variables,
        start_new_session=True,  # a signal to our process group must not reach it
    )


def stop_supervised(supervisor: subprocess.Popen[bytes]) -> None:
    assert supervisor.stdin is not None and supervisor.stdout is not None
    supervisor.stdin.close()
    supervisor.stdout.read()
    # In case it was killed itself. Until we reap it, no other session can have its id.
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid != supervisor.pid and os.getsid(pid) == supervisor.pid:
                os.kill(pid, signal.SIGKILL)
    supervisor.wait()
    supervisor.stdout.close()


@contextlib.contextmanager
def run_cold(
    module: str,
    order: str,
    build: Build,
    device: Device,
    environment: dict[str, str],
    log: Path,
    timeout: float,
) -> Iterator[Finished]:
    """Run a module of `inside` on a job, given as JSON."""
    with new_scratch() as name:
        scratch = Path(name)
        lay_site(scratch / "site", build, device, for_script=module == "script")
        (scratch / "job.json").write_text(order)
        supervisor = start_in_build(build, module, scratch, environment, log, timeout)
        assert supervisor.stdout is not None
        try:
            line = supervisor.stdout.readline()
            yield Finished(scratch, scratch / "site", json.loads(line) if line else None)
        finally:
            stop_supervised(supervisor)
