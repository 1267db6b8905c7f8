"""Runs the same copy of vLLM's tests on stock and on the fix."""

import signal
import tempfile
from pathlib import Path

from ..builds.build import Build
from ..builds.sources import Source
from ..builds.upstream_tree import lay_tests
from ..inside.events import TestEnded, TestRaised, TestStarted
from ..judging.question import Question
from ..judging.rules import CAUSES, blame
from ..judging.upstream import Results, compare
from ..results.failures import Failure
from ..results.result import Role, UpstreamRecord
from ..results.run import Run
from ..runner.run import Setting
from ..runner.script import ScriptRunner
from ..runner.source import Script
from ..runner.staging import Staging
from .experiment import Experiment
from .locating import TEST_PACKAGES

_EXCUSES = ("cpu-mode", "machine", "no-model", "workbook")
_MISFITS = ("interface", "missing-module", "script-error", "not-found", "model-files")


def run_upstream_tests(
    experiment: Experiment, fixed: Build, source: Source, paths: list[str], packages: tuple[str, ...] = ()
) -> UpstreamRecord:
    """`source` is the build whose tests these are. The patches' changes to them are in both runs."""
    record, records = UpstreamRecord(paths=paths, origin=""), experiment.records

    def on(role: Role, build: Build) -> Results:
        with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:  # afresh: tests write files
            tree = Path(scratch)
            record.origin, record.changed_files = lay_tests(source, experiment.fix.applied, paths, tree)
            options = ("--continue-on-collection-errors", "--rootdir", ".", *paths[1:])
            file, marks, test = paths[0].partition("::")
            script = Script(
                tree / file, "", options, tree, TEST_PACKAGES, marks + test, Staging(packages=packages), tree
            )
            runner = ScriptRunner(script, warm=False)
            log = records.new_log(f"{role} upstream tests")
            ran = runner.run(Setting(build, experiment.device, log, experiment.timeout))
        record.logs.append(records.keep_log(log))
        if ran.ending != "returned" or ran.value not in (0, 1):
            last_line = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
            record.cut_short = records.clean(f"on {role}, {ran.detail or f'pytest stopped with: {last_line}'}")
        return _tested(ran, experiment)

    found = compare(on("stock", experiment.stock), on("fixed", fixed), record)
    if found.broken:  # a test that fails now and then must not condemn the fix
        again = compare(on("stock", experiment.stock), on("fixed", fixed), record)
        # The fix meant to change what these files expect, and they still expect the old.
        outdated = tuple(f"{file}::" for file, applied in record.changed_files.items() if not applied)
        sure = [test for test in found.broken if test in again.broken and not test.startswith(outdated)]
        found.broken, found.undecided = sure, found.undecided + [test for test in found.broken if test not in sure]
    result = experiment.result
    result.upstream_tests = [other for other in result.upstream_tests if other.paths != paths] + [found]
    records.reopen()
    return found


def _tested(ran: Run, experiment: Experiment) -> Results:
    tested = Results()
    if ran.ending in ("aborted", "wrong-build"):
        return tested
    results = ran.all(TestEnded)
    tested.excused.update({test: f"it was {how}" for test, how in results if how in ("skipped", "expected to fail")})
    question = Question(device=experiment.device.kind, patched=experiment.patched_files())
    for test, error in ran.all(TestRaised):
        cause, _ = blame(failure := Failure(**error), question)
        if cause in _EXCUSES:
            tested.excused[test] = CAUSES[cause].meaning
        else:
            (tested.misfit if cause in _MISFITS else tested.failed)[test] = experiment.records.clean(str(failure))[:200]
    explained = tested.excused.keys() | tested.misfit.keys() | tested.failed.keys()
    tested.failed.update({test: "" for test, result in results if result != "passed" and test not in explained})
    if ran.ending == "died" and ran.status != -signal.SIGKILL and ran.has(TestStarted):
        tested.failed[ran.all(TestStarted)[-1].test] = ran.detail
    tested.passed.update({test for test, result in results if result == "passed"} - explained - tested.failed.keys())
    return tested
