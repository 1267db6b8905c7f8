"""A user's script on stock and on a fix, as `Case` does it for a scenario."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..builds.build import Build
from ..builds.patches import patch_files, read_patch
from ..builds.sources import find
from ..builds.upstream_tree import tidy_paths
from ..catalogue.entries import find_defect
from ..errors import InputError, unknown
from ..experiment.experiment import Experiment
from ..experiment.locating import Located
from ..experiment.subjects import ScriptSubject
from ..experiment.upstream_tests import run_upstream_tests
from ..inside.order import SYMPTOM
from ..report import cards, excerpts
from ..report.trace import empty_trace, read_trace
from ..results.folders import is_a_result
from ..results.output import difference
from ..results.result import ArmRecord, Role, ScriptRecord
from ..runner.memory import KEPT_STOCK
from ..runner.rounds import for_this_round
from ..runner.script import ScriptRunner
from ..runner.serve_line import read_serve_line
from ..runner.shelf import is_kernel_kept
from ..runner.site import users_variables
from ..runner.snapshot import Snapshot
from ..runner.source import Script
from ..spec.spec import CHECK_OPTIONS, Spec

if TYPE_CHECKING:
    from pandas import DataFrame


def _title_of(script: Script) -> str:
    return script.path.name + script.selection if script.has_client else "the server's start"


class Check:
    """A script on stock and on a fix, as `vllm-workbook check` runs it. Call `stock`, `fixed` and `verdict`.

    The script and the patches are read afresh for each step. A change to them drops the earlier runs.

    Args:
        script: A Python script, shell script or pytest file that exits 0 on a healthy vLLM. "FILE::TEST" picks a
            test. With `serve`, it is the client, and None only asks whether the server starts.
        vllm: A release such as "0.30.0", "latest", a checkout, or the path of an interpreter.
        arguments: The script's own arguments.
        cwd: The folder in which it runs.
        patches: Files that hold the fix.
        fixed: Another build to take as the fix, in place of patches.
        symptom: A regular expression for what the defect prints, or "timeout". By default, any failure.
        repeat: How often to run each arm, for a race.
        device: "auto", "cpu" or "cuda". "auto" takes CUDA if it works here.
        timeout: The time limit of each run, in seconds.
        cold: Whether each run starts a new interpreter, and is not forked from a warm one.
        trace: Whether to record every scheduler step.
        serve: The command of a server to start before the script, such as "vllm serve MODEL".
        miniature: Whether a small model with random weights stands in for each one that is named.
        replies: What the model says to each request in turn. The last serves for all that follow.
        packages: Packages to add to both arms, such as "soundfile" or "vllm[audio]".
        control: Arguments with which the script leaves out the trigger. It must then pass, with the fix too.
        regression: Whether to run the patch even if stock is healthy, to see if it breaks the script.
        title: The headline of the page and the comment.
        issue: The number of the vLLM issue that this is about.
        trust: False confines the runs, for a stranger's script or patch.
        files: Files and model folders under `cwd` that a confined script gets too.
        variables: The variables that a confined script gets, in place of yours.
        seeds: The hash seed of each repeat. By default, new ones.
    """

    def __init__(self, script: str | Path | None, *, vllm: str, **options: Any) -> None:
        if strange := options.keys() - CHECK_OPTIONS:
            raise unknown("option", min(strange), CHECK_OPTIONS)
        spec = self._spec = Spec.of(script=script, vllm=vllm, **options)
        self._located = Located(spec)
        self._patches = [file.absolute() for file in patch_files(spec.patches)]
        source = find(str(spec.vllm))
        other = find(spec.fixed, beside=source) if spec.fixed else None
        self._tests_from = other or source
        read = self._read()  # before a slow install
        self._subject, staging = self._subject_of(read), read.staging
        experiment = Experiment(spec, "check", f"{_title_of(read)} on vLLM", most_gpus=None)
        if spec.serve:
            read_serve_line(spec.serve, users_variables(experiment.stock))
        self._experiment, self._result = experiment, experiment.result
        self._result.title = spec.title or f"{self._result.title} {experiment.stock.label}"
        self._result.script = ScriptRecord(
            name=read.name, is_shell=read.is_shell, selection=read.selection, **dict(spec)
        )
        self._result.folders += [(str(read.cwd), "."), (str(read.root), "."), (str(read.root.resolve()), ".")]
        if staging.replies:
            self._result.caveats.append("What the model says was dictated, token by token, in place of its own answer.")
        if other is not None:
            experiment.take_build(other)
        else:
            experiment.take_patches(self._patches)
        for build in filter(None, (experiment.stock, experiment.fix.other)):
            if folder := staging.packages_for(build):
                added = sorted(path.stem for path in folder.glob("*.dist-info"))
                self._result.environment["Added packages"] = ", ".join(added) or "none: the build has them"

    @classmethod
    def of_defect(
        cls,
        defect: str,
        *,
        vllm: str | None = None,
        patches: Sequence[str | Path] = (),
        fix: bool = True,
        **options: Any,
    ) -> "Check":
        """A catalogued defect that is a script.

        Args:
            defect: Its id, as `vllm-workbook list` shows it.
            vllm: The build. By default, the defect's pinned release.
            patches: Your own fix, in place of the catalogued one.
            fix: False only finds out whether the build has the defect.
            options: As for `Check`, such as `device` and `timeout`.
        """
        entry = find_defect(defect)
        if entry.script is None:
            raise InputError(f"{defect} has a notebook of its own: {entry.notebook.name}.")
        about: dict[str, Any] = {"control": ["control"], "title": entry.title, "issue": entry.report} | entry.check
        check = cls(entry.script, vllm=vllm or entry.release, **about | options)
        check._result.defect, check._patches = entry.id, [file.absolute() for file in patch_files(patches)]
        check._subject.runner.share_a_parent()
        check._experiment.take_patches(check._patches, entry, wanted=fix)
        return check

    def control(self) -> cards.Card:
        """Run the script on stock with the trigger taken away. This replaces any earlier runs."""
        if self._spec.control is None:
            return cards.note("There is no control.")
        self._follow_edits()
        self._experiment.drop(lambda _: True)
        self._prepare()
        subject = replace(self._subject, other_arguments=self._spec.control)
        arm, _ = self._experiment.run("control", "without the trigger", subject, self._experiment.stock)
        self._keep_script()
        self._experiment.add(arm)
        return cards.script_arms(self._result, [(arm, self._log(arm))])

    def script(self) -> cards.Card:
        """Show the script."""
        self._follow_edits()
        script, staging = self._subject.script, self._subject.script.staging
        shown = [excerpts.python_file("the server", staging.serve)] if staging.serve else []
        shown += [excerpts.python_file("the model is made to say", reply) for reply in staging.replies]
        return cards.joined([*shown, excerpts.python_file(script.name + script.selection, script.text)])

    def patch(self) -> cards.Card:
        """Show the fix."""
        experiment = self._experiment
        if experiment.fix.other:
            return excerpts.between(experiment.stock, experiment.fix.other)
        return excerpts.diffs(patches) if (patches := experiment.fix.patches()) else cards.note("No fix is in play.")

    def stock(self) -> cards.Card:
        """Run the script on stock. This replaces any earlier runs but the control's."""
        if any(arm.role == "stock" for arm in self._result.arms):
            self._located.forget()
        self._follow_edits()
        self._experiment.drop(lambda arm: arm.role != "control")
        self._prepare()
        return self._run("stock", self._experiment.stock)

    def fixed(self) -> cards.Card:
        """Run the script with the fix, unless stock has shown nothing to fix."""
        self._follow_edits()
        experiment = self._experiment
        experiment.drop(lambda arm: arm.role == "fixed")
        if (build := experiment.fixed_build()) is None:
            return cards.note("No fix is in play, so there is no fixed arm.")
        if not (experiment.has_something_to_cure or self._spec.regression):
            return cards.note("The fixed arm is skipped: stock has shown no symptom to fix.")
        undecided = [arm for arm in self._result.arms if arm.outcome != "symptom"]
        card = self._run("fixed", build)
        if any(arm.outcome == "symptom" for arm in undecided):
            return cards.joined([card, cards.note("The fix cures what stopped stock, so that counts as the symptom.")])
        return card

    def difference(self) -> cards.Card:
        """How the output changes from stock to fixed."""
        arms = self._result.arms
        stock = next((arm for arm in arms if arm.role == "stock" and arm.outcome == "symptom"), None)
        fixed = next((arm for arm in arms if arm.role == "fixed"), None)
        stock = stock or next((arm for arm in arms if arm.role == "stock"), None)
        if stock is None or fixed is None:
            return cards.note("There are no two outputs to compare.")
        rows = excerpts.diff_rows(difference(self._log(stock), self._log(fixed)))
        return excerpts.listing(f"Output: - {self._result.role_of(stock)}, + {self._result.role_of(fixed)}", rows)

    def trace(self, role: Role = "stock") -> "DataFrame":
        """The first run's trace, as a pandas frame. It is empty if there was no such run.

        Args:
            role: "stock" or "fixed".
        """
        if not self._spec.trace:
            raise InputError("Nothing was traced. Set trace = True, and run the script again.")
        arm = next((arm for arm in self._result.arms if arm.role == role and arm.trace), None)
        return read_trace(self._experiment.folder / arm.trace) if arm else empty_trace()

    def upstream_tests(self, paths: Sequence[str]) -> cards.Card:
        """Run some of vLLM's own tests on stock and on the fix. One that the fix breaks makes it `fix-failed`.

        Args:
            paths: Files, folders or pytest ids under "tests/".
        """
        wanted, build = tidy_paths(paths), self._experiment.fixed_build()
        if build is None or all(arm.role != "fixed" for arm in self._result.arms):
            return cards.note("The upstream tests are skipped: no fixed arm ran.")
        packages = self._subject.script.staging.packages
        return cards.upstream_tests(run_upstream_tests(self._experiment, build, self._tests_from, wanted, packages))

    def verdict(self) -> cards.Card:
        """Run stock again if the fix seems to work, and show the verdict with its evidence."""
        self._follow_edits()
        self._experiment.decide()
        if KEPT_STOCK in self._result.environment and not any(run.role == "stock" for run in self._result.rechecks):
            self._confirm_stock()
        self._subject.runner.close()
        return cards.verdict(self._result)

    def environment(self) -> cards.Card:
        """Show the versions, the hashes and what CPU mode changed."""
        return cards.environment(self._result)

    def _confirm_stock(self) -> None:
        """Compiled code and other programs read files unseen, so an earlier round's run cannot stand alone."""
        experiment, kept = self._experiment, next(arm for arm in self._result.arms if arm.role == "stock")
        arm, _ = experiment.run("stock", f"{kept.label}, to confirm the kept run", self._subject, experiment.stock)
        experiment.add(arm, extra=True)
        if (arm.outcome, arm.signature) != (kept.outcome, kept.signature):
            experiment.records.reopen()

    def _log(self, arm: ArmRecord) -> str:
        return arm.read_log(self._experiment.folder)

    def _prepare(self) -> None:
        """Both builds' imports go on side by side."""
        experiment, script = self._experiment, self._subject.script
        for build in filter(None, (experiment.stock, experiment.fixed_build())):
            self._subject.runner.prepare(build, experiment.device)
        runs_again = experiment.fix.in_play or self._spec.repeat > 1 or self._spec.control is not None
        if (runs_again or is_kernel_kept()) and not (self._result.arms or experiment.stock.confinement):
            self._subject.runner.snapshot = Snapshot(script.cwd, script.root)

    def _subject_of(self, script: Script) -> ScriptSubject:
        spec = self._spec
        runs_again = spec.repeat > 1 or spec.has_own_fix or spec.control is not None
        runner = ScriptRunner(script, (runs_again or is_kernel_kept()) and not spec.cold, spec.repeat, spec.seeds)
        runner.path_variables = {SYMPTOM: spec.symptom} if spec.symptom else {}
        return ScriptSubject(for_this_round(runner), spec.symptom)

    def _read(self) -> Script:
        return self._located.read(self._tests_from, [read_patch(path) for path in self._patches])

    def _follow_edits(self) -> None:
        runner, was = self._subject.runner, self._subject.script
        script = self._read()
        if script != was or runner.has_edited_modules():
            runner.close()
            self._subject = self._subject_of(script)
            self._experiment.drop(lambda _: True)

    def _run(self, role: Role, build: Build) -> cards.Card:
        experiment, name = self._experiment, _title_of(self._subject.script)
        for number in range(self._spec.repeat):
            label = f"{name}, run {number + 1}" if self._spec.repeat > 1 else name
            arm, _ = experiment.run(role, label, self._subject, build, traced=self._spec.trace, number=number)
            self._keep_script()
            experiment.add(arm)
        return cards.script_arms(self._result, [(arm, self._log(arm)) for arm in self._result.arms if arm.role == role])

    def _keep_script(self) -> None:
        runner, script, folder = self._subject.runner, self._subject.script, self._experiment.folder
        assert self._result.script is not None
        self._result.script.is_pytest = runner.is_pytest
        if runner.memory and runner.memory.was_used:
            self._result.environment[KEPT_STOCK] = "from an earlier round of the watch; a new one ended alike"
        beside = runner.neighbours()
        texts = {name: text for name, text in beside.items() if not is_a_result(script.root / name, folder)}
        texts[script.name] = script.text
        self._experiment.records.keep_sources({f"script/{name}": text for name, text in texts.items()})
