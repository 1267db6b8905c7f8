"""Runs arms on stock and on a fix, and then whatever else their verdict needs."""

import importlib.metadata
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from ..builds.build import Build
from ..builds.checkout import Checkout
from ..builds.compiled import differing
from ..builds.sources import Source, find, obtain
from ..builds.support import caveats_of, untested
from ..catalogue.entries import Defect
from ..confining.confinement import CONFINED, confinement_unless
from ..errors import SetupError
from ..inside.cpu.overrides import DIFFERENCES
from ..inside.events import CanaryFailedAlike, TraceFailed
from ..inside.process.limits import available_cores
from ..judging.arms import judge_arm, may_be_the_symptom, settle
from ..judging.causes import Kind
from ..judging.evidence import Pair
from ..judging.rules import KINDS, with_next_step
from ..judging.verdict import Decision, decide
from ..results.folders import RESULT_FOLDER, claim
from ..results.result import ArmRecord, Purpose, Result, Role
from ..results.run import Run
from ..runner.choice import choose_device
from ..runner.devices import Device, survey
from ..runner.run import Setting, file_clock
from ..runner.warm import must_start_cold
from ..spec.spec import Spec
from ..system.locations import cache_folder
from ..system.locks import hold
from ..system.ownership import make_room, mark_ours
from ..system.progress import progress
from .canary import canary
from .fix import MISFIT, Fix, refuse_same_builds
from .rebuilding import keep_builds, private_folders
from .records import Records, without_secrets
from .subjects import Subject

# After stock, fixed, stock. Five of each rule out luck, and this order rules out a state that only toggles.
_FURTHER_ROUNDS: tuple[Role, ...] = ("stock", "fixed", "fixed", "stock", "fixed", "stock", "fixed")
_SECONDS_FOR_ROUNDS = 3


class Experiment:
    def __init__(self, spec: Spec, name: str, title: str, most_gpus: int | None = 2) -> None:
        device, timeout = spec.device or "auto", spec.timeout or 600
        self.source = find(str(spec.vllm))
        survey(device)  # refuses --device cuda before a slow install
        confinement = confinement_unless(spec.trust, spec.variables)
        hold()
        given = os.environ.get(RESULT_FOLDER)
        self.folder = Path(given) if given else claim(cache_folder("runs") / name)
        self.result = Result(defect=name, title=title, started=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"))
        self.result.spec, self.result.issue = spec.but(cold=spec.cold or must_start_cold()), spec.issue
        self.result.folders = private_folders(self.source)
        self.records, self.timeout = Records(self.folder, self.result), timeout
        self.records.reopen()
        self._warn(untested(str(self.source.version)))
        self.stock = obtain(self.source).confined(confinement)
        self._warn(caveats_of(self.stock))
        integrity = self.stock.check_integrity()
        self.device = self._choose_device(device, self.stock, "logs/gpu-trial.log", most_gpus)
        self.fix = Fix(self.stock)
        self.result.environment = {
            "vLLM": f"{self.stock.label}: {self.stock.origin}",
            "Stock files": integrity,
            "Device": str(self.device),
            "Machine": f"{platform.machine()}, {available_cores()} cores, {platform.system()}",
            "Workbook": importlib.metadata.version("vllm-workbook"),
        }
        if confinement:
            self.result.environment["Confinement"] = CONFINED
        self.result.build = self.stock.name
        self._note_differences(self.stock, self.source)
        self._unbuilt_fix = ""
        self._builds = [(self.stock, self.source)]
        keep_builds(self.records, self._builds)
        self._subjects: dict[str, Subject] = {}  # by their inputs
        self._canaries: dict[tuple[int, ...], ArmRecord] = {}
        self._first_run: int | None = None
        self.records.reopen()

    def take_patches(self, files: Sequence[Path], defect: Defect | None = None, wanted: bool = True) -> None:
        self.fix = Fix(self.stock, files=[path.expanduser().absolute() for path in files], defect=defect, wanted=wanted)
        if files:
            self.fixed_build()  # a bad patch should not cost the user the stock arms' time

    def take_build(self, source: Source) -> None:
        """Take another build as the fix. It must be as sound as stock, and able to use the same device."""
        other = obtain(source).confined(self.stock.confinement)
        self.result.folders += private_folders(source)
        refuse_same_builds(self.stock, other)
        other.check_integrity()
        self._warn(caveats_of(other))
        if self.device.kind == "cuda" and other.python != self.stock.python:
            self._choose_device("cuda", other, "logs/gpu-trial-fixed.log", most_gpus=None)
        self.result.environment["Fixed build"] = f"{other.label}: {other.origin}"
        self._note_differences(other, source, " of the fixed build")
        if isinstance(source, Checkout) and isinstance(self.source, Checkout):
            has_run = self.device.kind == "cuda" and source.extensions and self.source.extensions
            self._unbuilt_fix = "" if has_run else differing(self.source.compiled, source.compiled)
        self._builds.append((other, source))
        self.fix = Fix(self.stock, other=other)
        self._share_builds()

    def fixed_build(self) -> Build | None:
        """The build with the fix as it is now. If that has changed, the runs on the earlier one no longer count."""
        fix, result = self.fix, self.result
        if (patches := fix.patches()) != fix.applied:
            self._forget_fix()
            fix.apply(patches)
            self.records.keep_patches(fix.applied)
            if fix.comparison:
                result.changes = fix.comparison.record
                self._warn(caveats_of(fix.comparison.fixed))
            if notes := fix.misfit or "; ".join(fix.comparison.fixed.notes if fix.comparison else ()):
                result.environment["Patch notes"] = notes
        return fix.comparison.fixed if fix.comparison else None

    @property
    def has_something_to_cure(self) -> bool:
        return any(arm.role == "stock" and may_be_the_symptom(arm) for arm in self.result.arms)

    def run(
        self, role: Role, label: str, subject: Subject, build: Build, *, traced: bool = False, number: int = 0
    ) -> tuple[ArmRecord, Run]:
        """One judged run, which counts once it is added. Runs with the same `number` share a hash seed."""
        log, device = self.records.new_log(f"{role} {label}"), subject.device_within(self.device)
        trace = make_room(self.folder, f"logs/{log.stem}.trace.jsonl") if traced else None
        self._first_run = self._first_run or file_clock()
        written = build.confinement.shared / trace.name if trace and build.confinement else trace
        read_before = set(self.records.untracked_read)
        ran = subject.run(Setting(build, device, log, self.timeout, written, self._first_run, number))
        if trace and written and written != trace and written.is_file():
            shutil.copyfile(written, trace)
        arm = self._judged(role, label, subject, build, ran, log, trace)
        engine = None if arm.named and self.result.script is None else ran.starting_engine  # a notebook has controls
        if engine and self._canary_fails_alike(arm, (engine.tensor_size, engine.pipeline_size)):
            ran.events[CanaryFailedAlike.__name__] = [[]]
            arm = self._judged(role, label, subject, build, ran, log, trace)
        arm.number = number
        if self.records.untracked_read != read_before:
            self._share_builds()
        return arm, ran

    def not_run(self, role: Role, label: str, subject: Subject, why: str) -> tuple[ArmRecord, Run]:
        log, ran = self.records.new_log(f"{role} {label}"), Run(ending="aborted", detail=why)
        log.write_text(f"Not run: {why}\n", encoding="utf-8")
        return self._judged(role, label, subject, self.stock, ran, log, None), ran

    def add(self, arm: ArmRecord, extra: bool = False) -> None:
        """An `extra` has no say in the verdict, and leaves one that was reached as it is."""
        if extra:
            self.result.extras.append(arm)
            settle([*(other.model_copy() for other in self.result.arms), arm], self.timeout)
            self.records.save()
            return
        # A reversal must come after the last fixed run, and what is expected is the latest word on it.
        self.result.rechecks = [run for run in self.result.rechecks if run.inputs != arm.inputs]
        superseded = {other.log for other in self.result.arms if _is_superseded(other, arm)}
        self.drop(lambda other: other.log in superseded)
        self.result.arms.append(arm)
        self._save()

    def drop(self, is_outdated: Callable[[ArmRecord], bool]) -> None:
        result = self.result
        result.extras = [arm for arm in result.extras if not is_outdated(arm)]
        if not any(map(is_outdated, result.arms + result.rechecks)):
            self.records.save()
            return
        # A further run speaks only for the arms that it followed.
        kept = {arm.inputs for arm in result.arms} - {arm.inputs for arm in result.arms if is_outdated(arm)}
        result.arms = [arm for arm in result.arms if not is_outdated(arm)]
        result.rechecks = [
            run for run in result.rechecks if run.purpose == "canary" or (run.inputs in kept and not is_outdated(run))
        ]
        self._save()

    def decide(self) -> None:
        """Run what the verdict still needs, and reach it."""
        if self.fix.applied or self.has_something_to_cure:
            self.fixed_build()
        decision = self._prove()
        if self._unbuilt_fix and decision.verdict in ("fix-confirmed", "fix-failed"):
            why = f"The two states differ in {self._unbuilt_fix}, and that change was not tried."
            decision = Decision(
                "inconclusive", with_next_step("not-built", why), "not-built", evidence=decision.evidence
            )
        if decision.verdict == "reproduced" and self.fix.misfit:
            decision = Decision("reproduced", f"{decision.reason} ({MISFIT})", evidence=decision.evidence)
        try:
            for build in filter(None, (self.stock, self.fix.other)):
                build.check_integrity()
        except SetupError as error:
            decision = Decision("inconclusive", with_next_step("stopped", str(error)), "stopped")
        self.records.conclude(decision)

    def _prove(self) -> Decision:
        while recheck := (decision := decide(self.result, self.fix.in_play)).recheck:
            self._recheck(recheck.role, recheck.purpose, recheck.of, recheck.watch_deleted)
        deadline = time.monotonic() + _SECONDS_FOR_ROUNDS
        for first in {arm.inputs: arm for arm in self.result.arms if arm.outcome == "symptom"}.values():
            pair = Pair.of(first.inputs, self.result.arms + self.result.rechecks)
            if len(pair.fixed) > 1:  # the user asked for repeats, or this is done already
                continue
            for role in _FURTHER_ROUNDS:
                last = [run for run in self.result.arms + self.result.rechecks if run.inputs == first.inputs]
                seconds = next((run.seconds for run in reversed(last) if run.role == role), 0)
                if decision.verdict != "fix-confirmed" or time.monotonic() + seconds > deadline:
                    break
                self._recheck(role, "round", first)
                decision = decide(self.result, fix_in_play=True)
        return decision

    def _recheck(self, role: Role, purpose: Purpose, earlier: ArmRecord, watch_deleted: bool = False) -> None:
        comparison = self.fix.comparison
        assert comparison is not None
        build = comparison.fixed if role == "fixed" else comparison.stock if watch_deleted else self.stock
        subject = self._subjects[earlier.inputs]
        arm, _ = self.run(role, earlier.label, subject, build, traced=earlier.traced, number=earlier.number)
        arm.purpose = purpose
        self.result.rechecks.append(arm)
        self._save()

    def _judged(
        self, role: Role, label: str, subject: Subject, build: Build, ran: Run, log: Path, trace: Path | None
    ) -> ArmRecord:
        device = subject.device_within(self.device)
        arm = ArmRecord(role=role, label=label, outcome="could-not-run", detail="", **asdict(subject.identity))
        arm.level, arm.device, arm.traced = subject.level_of(ran), device.kind, trace is not None
        arm.build = build.label
        arm.device_note = device.reason if device.kind != self.device.kind else ""
        arm.engine_args, arm.env = subject.engine_arguments(build, device), subject.variables(build, device)
        arm.log = self.records.keep_log(log)
        if device.kind == "cpu":
            self.result.environment["Differs from a GPU"] = "; ".join(DIFFERENCES)
        self.records.describe(arm, ran, build, trace)
        self._warn([f"The workbook could not trace a run: {lost.detail}." for lost in ran.all(TraceFailed)[:1]])
        judge_arm(arm, ran, arm.read_log(self.folder), subject.question(device, self.patched_files()))
        self._subjects[arm.inputs] = subject
        return without_secrets(arm, self.records.clean)

    def patched_files(self) -> frozenset[str]:
        if self.fix.other:
            return self.fix.differing
        return frozenset(diff.name for patch in self.fix.patches() for diff in patch.files)

    def _canary_fails_alike(self, arm: ArmRecord, sizes: tuple[int, ...]) -> bool:
        if KINDS[arm.cause] not in (Kind.VLLMS, Kind.UNPROVEN):
            return False
        if sizes not in self._canaries:
            with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
                subject, log = canary(sizes, Path(scratch)), self.records.new_log("known-good engine")
                ran = subject.run(Setting(self.stock, self.device, log, self.timeout))
                record = self._judged("control", "a tiny known-good engine", subject, self.stock, ran, log, None)
            record.purpose = "canary"
            self.result.rechecks.append(record)
            self._canaries[sizes] = record
        return self._canaries[sizes].cause != "passed" and self._canaries[sizes].signature == arm.signature

    def _share_builds(self) -> None:
        keep_builds(self.records, self._builds)
        if self.fix.other and self.fix.comparison:
            unread = (self.stock.untracked | self.fix.other.untracked) - self.records.untracked_read
            lines = [line for line in self.fix.comparison.record.lines if line.file not in unread]
            self.result.changes = self.fix.comparison.record.model_copy(update={"lines": lines})

    def _forget_fix(self) -> None:
        result = self.result
        result.patches, result.upstream_tests, result.changes = [], [], None
        result.environment.pop("Patch notes", None)
        result.arms = [arm for arm in result.arms if arm.role != "fixed"]
        result.rechecks = [run for run in result.rechecks if run.purpose == "canary"]
        self._save()

    def _choose_device(self, wanted: str, build: Build, log: str, most_gpus: int | None) -> Device:
        try:
            return choose_device(wanted, build, make_room(self.folder, log), most_gpus)
        finally:
            mark_ours(self.folder, log)

    def _note_differences(self, build: Build, source: Source, whose: str = "") -> None:
        not_built = source.not_built() if isinstance(source, Checkout) else ""
        rows = {
            f"Gained packages{whose}": ", ".join(build.requirements),
            f"Compiled code{whose} that did not run": not_built,
        }
        self.result.environment |= {row: text for row, text in rows.items() if text}

    def _warn(self, caveats: list[str]) -> None:
        for caveat in caveats:
            if caveat not in self.result.caveats:
                self.result.caveats.append(caveat)
                progress.print(f"Warning: {caveat}")

    def _save(self) -> None:
        settle(self.result.arms + self.result.rechecks, self.timeout)
        self.records.reopen()


def _is_superseded(earlier: ArmRecord, new: ArmRecord) -> bool:
    """Whether it is the same run with another expectation, which the user has since corrected."""
    same_role = earlier.role == new.role or (new.role, earlier.role) == ("stock", "fixed")
    return same_role and earlier.job == new.job and earlier.inputs != new.inputs
