"""Runs the trials on a build, a few at a time, each in a fork of a process that has imported vLLM."""

import dataclasses
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from ..builds.build import Build
from ..errors import SetupError
from ..hunting.rounds import in_build
from ..inside.compat import at_least
from ..inside.events import SeamUsed, TraceFailed
from ..inside.hunt.jobs import search
from ..inside.hunt.target import Round
from ..inside.targets import targets
from ..judging.question import Question
from ..judging.rules import facts_of, findings
from ..runner.devices import Device
from ..runner.run import Setting
from ..runner.script import ScriptRunner
from ..runner.source import Script
from .trials import HUNTS, TRIALS, Trial

_SCRIPT = Path(__file__).with_name("script.py")
_SECONDS_FOR_A_TRIAL = 300
_CASES = 200


class Report(NamedTuple):
    name: str
    trouble: str  # empty if it works


def examine(build: Build, logs: Path, jobs: int, trials: Sequence[Trial] = TRIALS) -> Iterator[Report]:
    """As they end."""
    runners: dict[int, ScriptRunner] = defaultdict(lambda: ScriptRunner(Script.read(_SCRIPT, (), logs), warm=True))

    def attempt(trial: Trial) -> Report:
        if trial.name in HUNTS:
            return Report(trial.name, _trouble_with_the_hunt(build, HUNTS[trial.name]))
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


def _trouble_with_the_hunt(build: Build, target: str) -> str:
    if not at_least(build.version, targets()[target].since):
        return ""  # a hunt says that it needs a later release
    try:
        found = in_build(build, search, dataclasses.asdict(Round(target, "doctor", _CASES, _SECONDS_FOR_A_TRIAL)))
    except SetupError as error:
        return str(error)
    if failures := found["gaps"]["failures"]:
        return "; ".join(f"with {part}, {why}" for part, why in failures.items())
    failed = len(found["faults"]) + len(found["examples"])
    if failed >= found["cases"] / 4:  # real defects are rarer
        return f"{failed} of {found['cases']} cases fail, so the search may be wrong"
    return ""
