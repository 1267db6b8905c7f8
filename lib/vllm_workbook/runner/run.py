"""Runs a job in a fresh process of a build, and gathers what happened. It passes no judgement."""

import json
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..builds.build import Build
from ..inside.settings import engine_arguments
from .cold import Finished, run_cold
from .devices import Device
from .failures import Failure, root_cause
from .job import Engine, Job
from .site import trace_variables, variables
from .warm import parent_for

EVENTS_LIMIT = 64 * 2**20


@dataclass
class Run:
    # "aborted": the workbook could not carry the run out, or cannot vouch for it.
    ending: Literal["returned", "raised", "hung", "died", "aborted"]
    detail: str = ""
    value: Any = None
    failure: Failure | None = None
    status: int | None = None
    events: dict[str, list[Any]] = field(default_factory=dict)
    seconds: float = 0.0
    warm: bool = False

    @property
    def identity(self) -> dict[str, Any]:
        return dict(self.events.get("identity", [{}])[0])


def run(job: Job, build: Build, device: Device, log: Path, timeout: float, trace: Path | None = None) -> Run:
    arguments = [
        engine_arguments(device.kind, build.version, given) if isinstance(given, Engine) else given
        for given in job.arguments
    ]
    order = json.dumps(vars(job) | {"arguments": arguments, "patched": list(build.hashes)})
    environment, log = variables(job, build, device), log.absolute()
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        parent = parent_for(build, device, environment, timeout) if job.uses_vllm else None
        extra, started = trace_variables(trace), time.monotonic()
        with (
            parent.run(order, environment, extra, log, timeout)
            if parent
            else run_cold("main", lambda _: order, build, device, environment | extra, log, timeout)
        ) as finished:
            result = _gather(finished, build, log, timeout)
    except OSError as error:
        return Run("aborted", f"the run could not be set up: {error}")
    if job.uses_vllm and (why := doubt(result, build, device, finished.site)):
        result.ending, result.detail = "aborted", why
    result.seconds, result.warm = time.monotonic() - started, finished.warm
    return result


def read_events(finished: Finished) -> Run:
    """A run that is "returned" with its events so far, or "aborted" if its supervision failed."""
    if finished.report is None:
        return Run("aborted", "the arm's supervisor was killed")
    if finished.report["log_error"]:
        return Run("aborted", f"the log could not be written: {finished.report['log_error']}")
    events: dict[str, list[Any]] = {}
    if (events_file := finished.scratch / "events.jsonl").exists():
        if events_file.stat().st_size > EVENTS_LIMIT:
            return Run("aborted", f"the scenario recorded more than {EVENTS_LIMIT >> 20} MiB")
        for line in events_file.read_text().split("\n")[:-1]:  # a kill can cut the last line short
            try:
                kind, data = json.loads(line)
            except ValueError:
                return Run("aborted", "the arm's records are damaged; the disk may be full")
            events.setdefault(kind, []).append(data)
    return Run("returned", events=events)


def unfinished(finished: Finished, events: dict[str, list[Any]], timeout: float) -> Run:
    assert finished.report is not None
    if finished.report["timed_out"]:
        return Run("hung", f"still running after {timeout:g} s; its stacks are in the log", events=events)
    status = finished.report["status"]
    return Run("died", _describe_death(status), status=status, events=events)


def _gather(finished: Finished, build: Build, log: Path, timeout: float) -> Run:
    ran = read_events(finished)
    if ran.ending == "aborted":
        return ran
    if not (ending_file := finished.scratch / "ending.json").exists():
        if (finished.scratch / "ending.part").exists():
            return Run("aborted", "the arm's result could not be written; the disk may be full")
        return unfinished(finished, ran.events, timeout)
    ending = json.loads(ending_file.read_text())
    if "value" in ending:
        return Run("returned", value=ending["value"], events=ran.events)
    failure = root_cause(Failure(**ending["error"]), log.read_text(errors="replace"))
    failure = failure.relative_to(str(finished.site), str(build.package.parent))
    return Run("raised", str(failure), failure=failure, events=ran.events)


def _describe_death(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status} before the scenario ended"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"the process was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def doubt(result: Run, build: Build, device: Device, site: Path) -> str | None:
    """Why the process may not have run the vLLM that we meant it to."""
    seen = result.identity
    if not seen:  # importing vLLM failed, which the ending already tells
        return "the process did not say which vLLM it imported" if result.ending == "returned" else None
    if Path(seen["package"]) != build.package_in(site):
        return f"the process imported another vLLM, from {seen['package']}"
    if seen["hashes"] != build.hashes:
        return "the patched files that the process saw are not the ones that were made"
    if seen["device"] != device.kind:
        return f"vLLM chose the device {seen['device']!r}, not {device.kind!r}"
    return None
