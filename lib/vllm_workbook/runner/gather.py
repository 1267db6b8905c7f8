"""Reads what a finished run's processes reported."""

import json
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..inside.events import BuildSeen, EngineStart, ErrorSeen, GpuGuard, TestRaised, VllmCalled
from ..inside.observe.tracebacks import logged_errors
from ..results.failures import Failure, Places
from ..results.run import Run, Sighting
from ..system.locations import PACKAGE
from .cold import Finished
from .devices import Device
from .refusals import add_refusals

EVENTS_LIMIT = 64 * 2**20
_MOST_PRINTED = 100
_COUNT_CALLS: dict[str, Any] = {kind.__name__: kind for kind in (ErrorSeen, GpuGuard)}


def places_of(finished: Finished, build: Build, libraries: Sequence[str], script_folder: str = "") -> Places:
    # A parent that was forked from a base loaded our code through the base's folder.
    sites = [finished.site, finished.site.parents[1] / "site"]
    return Places(
        vllm=(str(finished.site / "vllm"), str(build.package)),
        workbook=(*(str(site / PACKAGE.name) for site in sites), str(PACKAGE)),
        libraries=tuple(libraries),
        script=script_folder,
    )


def gather(finished: Finished, build: Build, device: Device, log: Path, timeout: float, places: Places) -> Run:
    """A process that exits by itself has "returned" its exit status, whatever that is."""
    report = finished.report
    if report is None:
        return Run(ending="aborted", detail="the arm's supervisor was killed")
    if report["log_error"]:
        return Run(ending="aborted", detail=f"the log could not be written: {report['log_error']}")
    try:
        events = _read_events(finished.scratch / "events.jsonl")
    except OverflowError:
        return Run(ending="aborted", detail=f"the scenario recorded more than {EVENTS_LIMIT >> 20} MiB")
    except ValueError:
        return Run(ending="aborted", detail="the arm's records are damaged; the disk may be full")
    errors = [Sighting(**ErrorSeen(*fields)._asdict()) for fields in events.pop(ErrorSeen.__name__, [])]
    for error in errors:
        error.failure = places.locate(error.failure)
    # A log tells less of an exception than its process did.
    reported = {(error.failure.signature, str(error.failure)): error.failure for error in errors}
    # The log alone does not tell which of its tracebacks are harmless.
    harmless = {(error.failure.signature, str(error.failure)) for error in errors if _is_harmless(error)}
    errors = [error for error in errors if error.fate != "harmless"]
    output = log.read_text(errors="replace")
    for entry in logged_errors(output)[:_MOST_PRINTED]:
        failure = places.locate(Failure(**entry))
        if (key := (failure.signature, str(failure))) not in harmless:
            errors.append(Sighting(failure=reported.get(key, failure), fate="printed"))
    ran, status = Run(ending="returned", errors=errors, events=events), report["status"]
    if build.is_confined:
        add_refusals(ran, output, build.confinement)
    if raised := ran.all(TestRaised):
        located = [[test, places.locate(Failure(**failure)).model_dump()] for test, failure in raised]
        ran.events[TestRaised.__name__] = located
    if why := _doubt(ran, build, device, finished):
        ran.ending, ran.detail = "wrong-build", why
    elif report["timed_out"]:
        ran.ending, ran.detail = "hung", f"still running after {timeout:g} s; its stacks are in the log"
    elif status < 0:
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        ran.ending, ran.status = "died", status
        ran.detail = f"the process was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
    else:
        ran.value = status
    return ran


def _is_harmless(error: Sighting) -> bool:
    """What a script logs from its own code may be how it tells of the defect."""
    return error.fate == "harmless" and not (
        error.in_main and any(frame.owner == "script" for frame in error.failure.frames)
    )


def _read_events(file: Path) -> dict[str, list[Any]]:
    events: dict[str, list[Any]] = {}
    if not file.exists():
        return events
    if file.stat().st_size > EVENTS_LIMIT:
        raise OverflowError
    for line in file.read_text().split("\n")[:-1]:  # a kill can cut the last line short
        kind, fields = json.loads(line)
        if kind in _COUNT_CALLS:
            calls = len(events.get(VllmCalled.__name__, []))
            fields = list(_COUNT_CALLS[kind](*fields)._replace(calls_before=calls))
        events.setdefault(kind, []).append(fields)
    return events


def _doubt(ran: Run, build: Build, device: Device, finished: Finished) -> str | None:
    """Why a process may not have run the vLLM that we meant it to."""
    seen = ran.first(BuildSeen)
    if seen is None:  # it does not use vLLM, or the import failed, which the ending tells
        return None
    if Path(seen.package) != build.package_in(finished.site):
        return f"the process imported another vLLM, from {seen.package}"
    if seen.hashes != build.hashes:
        return "the patched files that the process saw are not the ones that were made"
    if finished.report and finished.report["unobserved"]:
        return "a child process loaded torch without the workbook's hooks, so it may have run another vLLM"
    for chosen in [seen.device, *(engine.device for engine in ran.all(EngineStart))]:
        if chosen != device.kind:
            return f"vLLM chose the device {chosen!r}, not {device.kind!r}"
    return None
