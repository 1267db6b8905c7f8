"""Runs a job in a fresh process of a build, and gathers what happened. It passes no judgement."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from ..builds.build import Build
from ..inside.order import BEGINNINGS
from ..inside.settings import engine_arguments
from ..results.failures import Failure
from ..results.run import Run, Sighting
from .cold import Finished, run_cold
from .devices import Device
from .gather import gather, places_of
from .job import Engine, Job
from .site import trace_variables, variables
from .warm import parent_for

_CLOCK_REALTIME_COARSE = 5


def file_clock() -> int:
    """The clock that stamps files, which lags the exact one."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


@dataclass(frozen=True)
class Setting:
    """Where and how one run takes place."""

    build: Build
    device: Device
    log: Path
    timeout: float
    trace: Path | None = None
    first_run: int | None = None  # when the experiment's first run began, by `file_clock`
    number: int = 0  # which repeat this is

    def begin(self) -> dict[str, str]:
        """Empty the log, and give the variables that only the workbook reads."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_bytes(b"")
        return trace_variables(self.trace) | {BEGINNINGS: f"{self.first_run or file_clock()} {file_clock()}"}


def run(job: Job, build: Build, device: Device, log: Path, timeout: float, trace: Path | None = None) -> Run:
    return run_job(job, Setting(build, device, log, timeout, trace))


def run_job(job: Job, setting: Setting) -> Run:
    build, device, log, timeout = setting.build, setting.device, setting.log.absolute(), setting.timeout
    arguments = [
        engine_arguments(device.kind, build.version, given) if isinstance(given, Engine) else given
        for given in job.arguments
    ]
    order = json.dumps(vars(job) | {"arguments": arguments, "patched": list(build.hashes)})
    environment = variables(job, build, device)
    try:
        parent = parent_for(build, device, environment, timeout) if job.uses_vllm else None
        extra, started = setting.begin(), time.monotonic()
        with (
            parent.run(order, environment, extra, log, timeout)
            if parent
            else run_cold("process.scenario", order, build, device, environment | extra, log, timeout)
        ) as finished:
            ran = _with_ending(finished, job, setting)
    except OSError as error:
        return Run(ending="aborted", detail=f"the run could not be set up: {error}")
    ran.seconds, ran.warm, ran.hash_seed = time.monotonic() - started, finished.warm, environment["PYTHONHASHSEED"]
    return ran


def _with_ending(finished: Finished, job: Job, setting: Setting) -> Run:
    places = places_of(finished, setting.build, job.import_paths)
    ran = gather(finished, setting.build, setting.device, setting.log, setting.timeout, places)
    if ran.ending in ("aborted", "wrong-build"):
        return ran
    if not (ending_file := finished.scratch / "ending.json").exists():
        if (finished.scratch / "ending.part").exists():
            return Run(ending="aborted", detail="the arm's result could not be written; the disk may be full")
        if ran.ending == "returned":
            ran.ending, ran.status, ran.value = "died", ran.value, None
            ran.detail = f"the process exited with status {ran.status} before the scenario ended"
        return ran
    ending = json.loads(ending_file.read_text())
    if "value" in ending:
        ran.ending, ran.detail, ran.value = "returned", "", ending["value"]
        return ran
    failure = places.locate(Failure(**ending["error"]))
    ran.errors.append(Sighting(failure=failure, fate="fatal", in_main=True, calls_before=ran.calls))
    causes = [each.failure for each in ran.errors if each.fate == "fatal" and not each.failure.is_wrapper]
    ran.failure = causes[0] if causes and failure.is_wrapper else failure
    ran.ending, ran.detail, ran.value = "raised", str(ran.failure), None
    return ran
