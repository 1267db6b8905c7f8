"""Runs the trials on a build, a few at a time, each in a fork of a process that has imported vLLM."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from ..builds.build import Build
from ..errors import SetupError
from ..hunting.rounds import in_build
from ..inside.events import SeamUsed, TraceFailed
from ..inside.hunt.jobs import search
from ..judging.question import Question
from ..judging.rules import facts_of, findings
from ..runner.devices import Device
from ..runner.run import Setting
from ..runner.script import ScriptRunner
from ..runner.source import Script
from .trials import HUNT, TRIALS, Trial

_SCRIPT = Path(__file__).with_name("script.py")
_SECONDS_FOR_A_TRIAL = 300
_WORKLOADS = 200


class Report(NamedTuple):
    name: str
    trouble: str  # empty if it works


def examine(build: Build, logs: Path, jobs: int, trials: Sequence[Trial] = TRIALS) -> Iterator[Report]:
    """As they end."""
    runners: dict[int, ScriptRunner] = defaultdict(lambda: ScriptRunner(Script.read(_SCRIPT, (), logs), warm=True))

    def attempt(trial: Trial) -> Report:
        if trial.name == HUNT:
            return Report(trial.name, _trouble_with_the_hunt(build))
        return Report(trial.name, _trouble_with(trial, runners[threading.get_ident()], build, logs))

    executor = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([executor.submit(attempt, trial) for trial in trials]):
            yield future.result()
    finally:
        executor.shutdown(cancel_futures=True)
        for runner in runners.values():
            runner.close()


def _trouble_with(trial: Trial, runner: ScriptRunner, build: Build, logs: Path) -> str:
    log = logs / f"{trial.name}.log"
    trace = logs / "trace.jsonl" if "trace" in trial.name else None
    ran = runner.run(Setting(build, Device("cpu"), log, _SECONDS_FOR_A_TRIAL, trace), (trial.name,))
    finding = findings(facts_of(ran, log.read_text(errors="replace"), Question()))[0]
    if untraced := ran.first(TraceFailed):
        return untraced.detail
    if finding.cause != "passed":
        return finding.detail
    used = {event.name for event in ran.all(SeamUsed)}
    unused = [str(seam) for seam in trial.reaches if seam.is_expected_in(build.version) and str(seam) not in used]
    return f"vLLM no longer calls {', '.join(unused)}" if unused else ""


def _trouble_with_the_hunt(build: Build) -> str:
    try:
        found = in_build(build, search, "doctor", _WORKLOADS, _SECONDS_FOR_A_TRIAL, None, {})
    except SetupError as error:
        return str(error)
    if found["failures"]:
        return "; ".join(f"with {model}, {why}" for model, why in found["failures"].items())
    if len(found["faults"]) > found["workloads"] / 4:  # real defects are rare
        kind = found["faults"][0][0]
        return f"{len(found['faults'])} of {found['workloads']} workloads fail ({kind}), so the ledger may be wrong"
    return ""
