"""The notebook's side of the workbook: run arms, show them, and reach a verdict."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from ..builds.apply import apply_patches
from ..builds.extras import extra_packages
from ..builds.patches import read_patch
from ..builds.upstream_tree import tidy_paths
from ..catalogue.entries import VERDICT_ONLY, Defect, find_defect
from ..errors import InputError, unknown
from ..experiment.experiment import Experiment
from ..experiment.subjects import ScenarioSubject
from ..experiment.upstream_tests import run_upstream_tests
from ..inside.events import Recorded, TraceFailed
from ..inside.settings import smallest_block
from ..judging.expectations import ANYTHING, Symptom
from ..report import cards, excerpts
from ..report.arm import Arm
from ..results import scenario as stored
from ..results.result import ArmRecord, Level, Role
from ..results.run import Run
from ..runner.job import Engine, Job
from ..spec.spec import NOTEBOOK_OPTIONS, Spec
from .appendix import appendix_link, run_appendix
from .cells import Cells
from .models import Models

Scenario = Callable[..., Any]
Depth = Literal["quick", "full"]
_SETTINGS = (*NOTEBOOK_OPTIONS, "depth")


class ArmOptions(TypedDict, total=False):
    label: str
    env: dict[str, Any]
    level: Level
    symptom: Symptom
    depth: Depth
    packages: list[str]
    trace: bool


class Case:
    """One defect on one build. It installs the build, runs arms in it, and reaches a verdict.

    Args:
        defect: A catalogued defect's id, or an id of your own if you give `title`.
        symptom: How the defect shows: `Raises(...)`, `WrongAnswer()` or `Stalls()`.
        vllm: A release such as "0.30.0", "latest", a checkout, or the path of an interpreter.
            By default, the catalogued defect's own release.
        device: "auto", "cpu" or "cuda". "auto" takes CUDA if it works here.
        patches: Files that hold your fix. They take the place of the catalogued one.
        fix: False skips the fixed arms.
        timeout: The time limit of each arm, in seconds.
        depth: "full" also runs the appendix, and the arms that have `depth="full"`.
        trace: Whether to record every scheduler step of each arm.
        title: One line that says what breaks. It makes this a defect of your own, which needs `vllm`.
        trust: False confines the arms, for a stranger's patch.
        parameters: `globals()`, to take `vllm`, `device`, `patches`, `fix`, `timeout`, `depth` and `trust` from the
            notebook's variables of those names.
    """

    def __init__(
        self,
        defect: str,
        *,
        symptom: Symptom,
        trace: bool = False,
        title: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if strange := settings.keys() - _SETTINGS:
            raise unknown("argument", min(strange), _SETTINGS)
        settings = {name: value for name, value in (parameters or {}).items() if name in _SETTINGS} | settings
        self._symptom, self._depth, self._trace = symptom, settings.pop("depth", "quick"), trace
        if self._depth not in ("quick", "full"):
            raise unknown("depth", self._depth, ["quick", "full"])
        spec = Spec.of(**settings)
        if title and not (spec.vllm and re.fullmatch(r"\w[\w .-]*", defect)):
            raise InputError("A defect of your own needs an id of letters, digits and dashes, and a build as `vllm`.")
        entry = self._defect = (
            Defect(defect, title, str(spec.vllm), is_catalogued=False) if title else find_defect(defect)
        )
        paths = [Path(path) for path in spec.patches]
        for path in paths:
            read_patch(path)  # before a slow install
        self._experiment = Experiment(
            spec.but(vllm=spec.vllm or entry.release, issue=entry.report), defect, entry.title
        )
        self._experiment.take_patches(paths, entry, wanted=spec.fix)
        self._cells = Cells(self._experiment)
        self._scenarios: dict[str, stored.Scenario] = {}  # of the stock arms, by log
        self.models = Models(self._experiment, self._defect)

    @property
    def block_size(self) -> int:
        """The smallest KV cache block that this release takes on this device."""
        return smallest_block(self._experiment.device.kind, self._experiment.stock.version)

    @property
    def folder(self) -> Path:
        """Where result.json and the logs are."""
        return self._experiment.folder

    @property
    def is_edited(self) -> bool:
        """Whether a copy from `edit` differs from stock's file."""
        return self._experiment.fix.is_edited

    def control(self, scenario: Scenario, *arguments: Any, expect: Any, **options: Unpack[ArmOptions]) -> Arm:
        """Run on stock with the trigger taken away. It must be healthy, and later on the fix too.

        Args:
            scenario: A function that imports vLLM and returns JSON data. It runs in a fresh process of the build.
            arguments: What to call it with: JSON data, or an `Engine`.
            expect: What a healthy vLLM returns: JSON data, an earlier arm, a `Prefix` or `AllDifferent()`.
            options: As for `stock`.
        """
        return self._arm("control", scenario, arguments, expect, options)

    def stock(self, scenario: Scenario, *arguments: Any, expect: Any, **options: Unpack[ArmOptions]) -> Arm:
        """Run on stock with the trigger in place. This arm should show the symptom.

        Args:
            scenario: A function that imports vLLM and returns JSON data. It runs in a fresh process of the build.
            arguments: What to call it with: JSON data, or an `Engine`.
            expect: What a healthy vLLM returns: JSON data, an earlier arm, a `Prefix` or `AllDifferent()`.
            options: `label` names the arm, `env` gives it variables, and `packages` adds packages.
                `level` is "engine" or "component". `symptom` and `trace` override the case's.
                `depth="full"` skips the arm at quick depth.
        """
        return self._arm("stock", scenario, arguments, expect, options)

    def fixed(self, scenario: Scenario, *arguments: Any, expect: Any, **options: Unpack[ArmOptions]) -> Arm:
        """Run a stock arm's inputs again, with the fix. It is skipped if stock has shown no symptom.

        Args:
            scenario: A function that imports vLLM and returns JSON data. It runs in a fresh process of the build.
            arguments: What to call it with: JSON data, or an `Engine`.
            expect: What a healthy vLLM returns: JSON data, an earlier arm, a `Prefix` or `AllDifferent()`.
            options: As for `stock`.
        """
        return self._arm("fixed", scenario, arguments, expect, options)

    def explore(
        self,
        scenario: Scenario,
        *arguments: Any,
        expect: Any = ANYTHING,
        fix: str | None = None,
        **options: Unpack[ArmOptions],
    ) -> Arm:
        """Run an arm that shows no card and has no say in the verdict.

        Args:
            scenario: A function that imports vLLM and returns JSON data. It runs in a fresh process of the build.
            arguments: What to call it with: JSON data, or an `Engine`.
            expect: What a healthy vLLM returns. By default, anything will do.
            fix: None for stock, "fix" for the fix in play, or the name of a rival patch in the defect's folder.
            options: As for `stock`.
        """
        return self._arm("fixed" if fix else "stock", scenario, arguments, expect, options, extra=True, rival=fix)

    def source(self, file: str, around: str, before: int = 3, after: int = 3) -> cards.Card:
        """Show some of stock vLLM's own lines.

        Args:
            file: A path from "vllm/". It may have wildcards, for a file that moves between releases.
            around: Text to look for. The first line that has it is marked.
            before: How many lines to show above that one.
            after: How many to show below it.
        """
        return excerpts.excerpt(self._experiment.stock, file, around, before, after)

    def patch(self, name: str | None = None) -> cards.Card:
        """Show the fix in play.

        Args:
            name: Show the rival patch of this name instead.
        """
        if name is not None:
            return excerpts.diffs([read_patch(self._defect.patch(name, self._experiment.stock.version))], folded=True)
        patches = self._experiment.fix.patches()
        return (
            excerpts.diffs(patches)
            if patches
            else cards.note(f"There is no patch to show: {self._experiment.fix.why_none}.")
        )

    def edit(self, file: str) -> Path:
        """Copy one of stock's files into `edits/`. From now on, your changes to such copies are the fix.

        Args:
            file: A path from "vllm/".

        Returns:
            The path of the copy. A copy that is already there keeps its changes.
        """
        path = self._experiment.fix.edit(file)
        cards.show(cards.link("Edit and save", str(path)))
        return path

    def save_patch(self, path: str | Path) -> cards.Card:
        """Write the edits as a patch that `git apply` takes at the top of a vLLM checkout, and show it.

        Args:
            path: Where to write it.
        """
        return excerpts.diffs([self._experiment.fix.save(Path(path).expanduser())])

    def upstream_tests(self, paths: Sequence[str]) -> cards.Card:
        """Run some of vLLM's own tests on stock and on the fix. One that the fix breaks makes it `fix-failed`.

        Args:
            paths: Files, folders or pytest ids under "tests/".
        """
        wanted = tidy_paths(paths)
        if (why := self._why_skip("fixed", {})) or not (fixed := self._experiment.fixed_build()):
            return cards.note(f"The upstream tests are skipped: {why}.")
        return cards.upstream_tests(run_upstream_tests(self._experiment, fixed, self._experiment.source, wanted))

    def verdict(self) -> cards.Card:
        """Show the verdict and its evidence. If the fix seems to work, run the controls on it and stock again."""
        self._cells.sweep()
        self._keep_for_bundle()
        self._experiment.decide()
        return cards.verdict(self._experiment.result)

    def bundle(self, folder: str | Path) -> cards.Card:
        """Reach the verdict, and write pr-comment.md, repro.py and evidence.zip.

        Args:
            folder: Where to write them.
        """
        from ..bundle.write import write_bundle

        self.verdict()
        bundled = write_bundle(self.folder, Path(folder).expanduser())
        shown = [cards.link("Wrote", str(Path(folder, file.name))) for file in bundled.files]
        packed = cards.note(f"The bundle's verdict is {bundled.verdict}.")
        return cards.joined([packed, *shown, *map(cards.note, bundled.notes)])

    def appendix(self) -> None:
        """Point to the defect's appendix of rival fixes and sweeps. At full depth, run it here."""
        if self._depth == "full":
            run_appendix(self._defect)
        else:
            cards.show(appendix_link(self._defect))

    def environment(self) -> cards.Card:
        """Show the versions, the hashes and what CPU mode changed."""
        return cards.environment(self._experiment.result)

    def _why_skip(self, role: Role, options: ArmOptions, extra: bool = False) -> str | None:
        if options.get("depth") == "full" and self._depth != "full":
            return cards.ONLY_AT_FULL_DEPTH
        if extra and self._defect.is_catalogued and VERDICT_ONLY in os.environ:
            return "only the verdict was asked for"
        if role != "fixed":
            return None
        experiment = self._experiment
        if experiment.fix.in_play and not experiment.has_something_to_cure:
            return "stock has shown no symptom to fix"
        return None if experiment.fixed_build() else experiment.fix.why_none

    def _arm(
        self,
        role: Role,
        scenario: Scenario,
        arguments: tuple[Any, ...],
        expect: Any,
        options: ArmOptions,
        extra: bool = False,
        rival: str | None = None,
    ) -> Arm:
        if strange := options.keys() - ArmOptions.__annotations__.keys():
            raise unknown("option", min(strange), ArmOptions.__annotations__)
        job = Job.of(scenario, *arguments, env=options.get("env"))
        label = options.get("label", rival or scenario.__name__)
        if why := self._why_skip(role, options, extra):
            arm = Arm(label, "skipped", why, cards.note(f"The {role} arm {label!r} is skipped: {why}."))
            return arm if extra else arm._show()
        if packages := options.get("packages"):
            job = replace(job, import_paths=(str(extra_packages(self._experiment.stock, packages)),))
        expected = expect.value if isinstance(expect, Arm) else expect
        subject = ScenarioSubject(job, expected, options.get("symptom", self._symptom), options.get("level", "engine"))
        traced = options.get("trace", self._trace)
        if isinstance(expect, Arm) and expect.outcome != "healthy":
            why = f"it needs the answer of {expect.label!r}, which is not healthy: {expect.detail}"
            record, ran = self._experiment.not_run(role, label, subject, why)
        else:
            record, ran = self._run(role, label, subject, rival, traced)
        self._record(record, subject, extra)
        records: dict[str, list[Any]] = {}
        for name, value in ran.all(Recorded):
            records.setdefault(name, []).append(value)
        card = cards.arm(record, expected)
        arm = Arm(label, record.outcome, record.detail, card, ran.value, records, self.folder / record.log)
        arm._record = record
        if record.trace:
            arm._trace, arm._trace_digest = self.folder / record.trace, self._experiment.result.files[record.trace]
        elif ran.has(TraceFailed) or not traced:
            arm._trace = record.warning if traced else "it ran without trace=True"
        return arm if extra else arm._show()

    def _run(
        self, role: Role, label: str, subject: ScenarioSubject, rival: str | None, traced: bool
    ) -> tuple[ArmRecord, Run]:
        experiment, build = self._experiment, self._experiment.stock
        if rival not in (None, "fix"):
            patch = read_patch(self._defect.patch(str(rival), build.version))
            try:
                build = apply_patches(build, [patch])
            except InputError as error:
                return experiment.not_run(role, label, subject, str(error))
        elif role == "fixed":
            build = experiment.fixed_build() or build
        return experiment.run(role, label, subject, build, traced=traced)

    def _record(self, record: ArmRecord, subject: ScenarioSubject, extra: bool) -> None:
        self._cells.add(record)
        self._experiment.add(record, extra)
        if record.role == "stock" and not extra:
            job = subject.job
            self._scenarios[record.log] = stored.Scenario(
                label=record.label,
                source=job.source,
                function=job.function,
                arguments=job.arguments,
                engines=[index for index, argument in enumerate(job.arguments) if isinstance(argument, Engine)],
                env=job.env,
                expected=repr(subject.expected),
                follows_gpu_defaults=True,
                models=self.models._recipes,
            )
        self._keep_for_bundle()

    def _keep_for_bundle(self) -> None:
        """repro.py is made from one stock arm: the first with the symptom, at engine level if there is one."""
        stock = [arm for arm in self._experiment.result.arms if arm.role == "stock"]
        best = max(stock, key=lambda arm: (arm.outcome == "symptom", arm.level == "engine"), default=None)
        texts = {stored.FILE: self._scenarios[best.log].model_dump_json()} if best else {}
        self._experiment.records.keep_sources(texts)
        self._experiment.records.save()
