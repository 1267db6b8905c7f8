"""Runs the same copy of vLLM's tests on stock and on the fix."""

import signal
import tempfile
from contextlib import closing
from pathlib import Path

from ..bench import Bench
from ..builds.build import Build
from ..builds.patches import Patch
from ..builds.sources import Source
from ..report.cards import Card, part
from ..result import Role, UpstreamRecord
from ..runner.failures import Failure
from ..runner.run import Run
from ..runner.script import Repeats, Script
from ..script_judge import set_up_trouble
from .compare import Results, compare
from .tree import lay_tests

_PACKAGES = ("pytest", "pytest-asyncio", "tblib")  # what vLLM's conftest.py needs


def run_upstream_tests(bench: Bench, fixed: Build, source: Source, patches: list[Patch], paths: list[str]) -> Card:
    """`source` is the build whose tests these are. The patches' changes to them are in both runs."""
    record = UpstreamRecord(paths=paths, origin="")

    def on(role: Role, build: Build) -> Results:
        with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:  # afresh: tests write files
            tree = Path(scratch)
            record.origin, record.changed_files = lay_tests(source, patches, paths, tree)
            options = ("--continue-on-collection-errors", "--rootdir", scratch, *paths[1:])
            script = Script(tree / paths[0], "", options, tree, test_packages=_PACKAGES)
            log = bench.log_for(f"{role} upstream tests")
            with closing(Repeats(script, build, bench.device, bench.timeout, warm=False)) as runs:
                ran = runs.run(log)
        record.logs.append(bench.record(role, "upstream tests", ran, build, bench.device, log, "").log)
        if ran.ending != "returned" or ran.value not in (0, 1):
            last_line = "".join(log.read_text(errors="replace").strip().splitlines()[-1:]) if log.exists() else ""
            record.cut_short = bench.clean(f"on {role}, {ran.detail or f'pytest stopped with: {last_line}'}")
        return _tested(ran, bench, frozenset(bench.stock.differing(fixed)))

    found = compare(on("stock", bench.stock), on("fixed", fixed), record)
    if found.broken:  # a test that fails now and then must not condemn the fix
        again = compare(on("stock", bench.stock), on("fixed", fixed), record)
        # The fix meant to change what these files expect, and they still expect the old.
        outdated = tuple(f"{file}::" for file, applied in record.changed_files.items() if not applied)
        sure = [test for test in found.broken if test in again.broken and not test.startswith(outdated)]
        found.broken, found.undecided = sure, found.undecided + [test for test in found.broken if test not in sure]
    bench.result.upstream_tests = [other for other in bench.result.upstream_tests if other.paths != paths] + [found]
    bench.reopen()
    return Card(found.summary, part("upstream_tests", found))


def _tested(ran: Run, bench: Bench, patched: frozenset[str]) -> Results:
    tested = Results()
    if ran.ending == "aborted":
        return tested
    results = ran.events.get("test", [])
    tested.excused.update({test: "it was skipped" for test, result in results if result == "skipped"})
    for test, error in ran.events.get("test-error", []):
        failure = Failure(**error).relative_to()
        text = bench.clean(str(failure))[:200]
        if why := set_up_trouble(failure, ran, bench.device.kind, patched, own_mistakes=False):
            tested.excused[test] = why
        elif why := set_up_trouble(failure, ran, bench.device.kind, patched, own_mistakes=True):
            tested.misfit[test] = text
        else:
            tested.failed[test] = text
    explained = tested.excused.keys() | tested.misfit.keys() | tested.failed.keys()
    tested.failed.update({test: "" for test, result in results if result != "passed" and test not in explained})
    if ran.ending == "died" and ran.status != -signal.SIGKILL:
        tested.failed.update(dict.fromkeys(ran.events.get("test-start", [])[-1:], ran.detail))
    tested.passed.update({test for test, result in results if result == "passed"} - explained - tested.failed.keys())
    return tested
