"""The notebook's side of the workbook: run arms, show them, and reach a verdict."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from IPython.core.getipython import get_ipython

from .arm import Arm
from .bench import Bench
from .builds.apply import apply_patches
from .builds.extras import extra_packages
from .builds.patches import read_patch
from .catalogue import VERDICT_ONLY, Defect, find_defect
from .errors import InputError, unknown
from .expectations import ANYTHING, Symptom
from .fix import MISFIT, Fix
from .inside.settings import smallest_block
from .judge import judge
from .models import Models
from .report import cards, excerpts
from .result import ArmRecord, Level, Role
from .runner.job import Engine, Job
from .runner.run import Run
from .sharing.scenario import Scenario as StoredScenario
from .upstream.running import run_upstream_tests
from .upstream.tree import tidy_paths

Scenario = Callable[..., Any]
Depth = Literal["quick", "full"]


class ArmOptions(TypedDict, total=False):
    label: str
    env: dict[str, Any]
    level: Level
    symptom: Symptom
    depth: Depth
    packages: list[str]
    trace: bool


@dataclass(frozen=True)
class _Origin:
    cell: str
    execution: int


class Case:
    """One defect on one build. docs/notebooks.md describes the arguments."""

    def __init__(
        self,
        defect: str,
        *,
        symptom: Symptom,
        vllm: str | None = None,
        device: str = "auto",
        patches: Sequence[str | Path] = (),
        fix: bool = True,
        timeout: float = 600,
        depth: Depth = "quick",
        trace: bool = False,
        title: str | None = None,
    ) -> None:
        if title and not (vllm and re.fullmatch(r"\w[\w .-]*", defect)):
            raise InputError("A defect of your own needs an id of letters, digits and dashes, and a build as `vllm`.")
        self._defect = Defect(defect, title, str(vllm), is_catalogued=False) if title else find_defect(defect)
        if not isinstance(fix, bool):
            raise InputError(f"`fix` must be True or False, not {fix!r}.")
        if depth not in ("quick", "full"):
            raise unknown("depth", depth, ["quick", "full"])
        paths = [Path(path) for path in ([patches] if isinstance(patches, str | Path) else patches)]
        for path in paths:
            read_patch(path)  # before a slow install
        self._symptom, self._depth, self._trace = symptom, depth, trace
        self._bench = Bench(defect, self._defect.title, vllm or self._defect.release, device, timeout)
        self._fix = Fix(self._bench, self._defect, [path.expanduser().absolute() for path in paths], fix)
        self._origins: dict[str, _Origin | None] = {}  # by log
        self._kept: tuple[tuple[bool, ...], str] = (), ""
        self.models = Models(self._bench, self._defect)
        if paths:
            self._fix.build()  # a bad patch should not cost the user the stock arms' time

    @property
    def block_size(self) -> int:
        """The smallest KV cache block that this release takes on this device."""
        return smallest_block(self._bench.device.kind, self._bench.stock.version)

    @property
    def folder(self) -> Path:
        """Where result.json and the logs are."""
        return self._bench.folder

    def control(self, scenario: Scenario, *arguments: Any, expect: Any, **options: Unpack[ArmOptions]) -> Arm:
        """Run on stock with the trigger taken away. It must be healthy."""
        return self._arm("control", scenario, arguments, expect, options)

    def stock(self, scenario: Scenario, *arguments: Any, expect: Any, **options: Unpack[ArmOptions]) -> Arm:
        """Run on stock with the trigger in place."""
        return self._arm("stock", scenario, arguments, expect, options)

    def fixed(self, scenario: Scenario, *arguments: Any, expect: Any, **options: Unpack[ArmOptions]) -> Arm:
        """Run a stock arm's inputs with the fix applied. Skipped if stock has shown no symptom."""
        return self._arm("fixed", scenario, arguments, expect, options)

    def explore(
        self,
        scenario: Scenario,
        *arguments: Any,
        expect: Any = ANYTHING,
        fix: str | None = None,
        **options: Unpack[ArmOptions],
    ) -> Arm:
        """Run without a card or a say in the verdict: on stock, with "fix" (the one in play) or a rival's name."""
        return self._arm("fixed" if fix else "stock", scenario, arguments, expect, options, extra=True, rival=fix)

    def source(self, file: str, around: str, before: int = 3, after: int = 3) -> cards.Card:
        """The stock build's own lines, around the first that contains `around`."""
        return excerpts.excerpt(self._bench.stock, file, around, before, after)

    def patch(self, name: str | None = None) -> cards.Card:
        """The fix in play, or the catalogued patch of that name."""
        if name is not None:
            return excerpts.diffs([read_patch(self._defect.patch(name, self._bench.stock.version))], folded=True)
        patches = self._fix.patches()
        return excerpts.diffs(patches) if patches else cards.note(f"There is no patch to show: {self._fix.why_none}.")

    def edit(self, file: str) -> Path:
        """An editable copy of one of stock's files. From now on, the changes in such copies are the fix."""
        path = self._fix.edit(file)
        cards.show(cards.Card(f"Edit {path}", cards.part("link", "Edit and save", str(path))))
        return path

    def save_patch(self, path: str | Path) -> cards.Card:
        """Write the edits as a patch that `git apply` takes at the top of a vLLM checkout, and show it."""
        return excerpts.diffs([self._fix.save(Path(path).expanduser())])

    def upstream_tests(self, paths: Sequence[str]) -> cards.Card:
        """Run these of vLLM's own tests on stock and on the fix. One that the fix breaks makes it `fix-failed`."""
        wanted = tidy_paths(paths)
        if (why := self._why_skip("fixed", {})) or not (fixed := self._fix.build()):
            return cards.note(f"The upstream tests are skipped: {why}.")
        return run_upstream_tests(self._bench, fixed, self._bench.source, self._fix.patches(), wanted)

    def verdict(self) -> cards.Card:
        self._fix.forget_if_changed()
        self._bench.decide(fix_in_play=bool(self._fix.patches()))
        result = self._bench.result
        if result.verdict == "reproduced" and self._fix.misfit:
            self._bench.conclude("reproduced", f"{result.reason} ({MISFIT})")
        return cards.verdict(result)

    def bundle(self, folder: str | Path) -> cards.Card:
        """Write pr-comment.md, repro.py and evidence.zip into `folder`, for the arms so far."""
        from .sharing.bundle import write_bundle

        self.verdict()
        links = [str(Path(folder, file.name)) for file in write_bundle(self.folder, Path(folder).expanduser())[1]]
        return cards.joined([cards.Card(link, cards.part("link", "Wrote", link)) for link in links])

    def environment(self) -> cards.Card:
        return cards.environment(self._bench.result)

    def _why_skip(self, role: Role, options: ArmOptions, extra: bool = False) -> str | None:
        if options.get("depth") == "full" and self._depth != "full":
            return cards.ONLY_AT_FULL_DEPTH
        if extra and self._defect.is_catalogued and VERDICT_ONLY in os.environ:
            return "only the verdict was asked for"
        if role != "fixed":
            return None
        failing = any(arm.role == "stock" and arm.outcome == "symptom" for arm in self._bench.result.arms)
        if self._fix.patches() and not failing:
            return "stock has shown no symptom to fix"
        return None if self._fix.build() else self._fix.why_none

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
        for name in options.keys() - ArmOptions.__annotations__.keys():
            raise unknown("option", name, ArmOptions.__annotations__)
        job = Job.of(scenario, *arguments, env=options.get("env"))
        label = options.get("label", rival or scenario.__name__)
        if why := self._why_skip(role, options, extra):
            arm = Arm(label, "skipped", why, cards.note(f"The {role} arm {label!r} is skipped: {why}."))
            return arm if extra else arm._show()
        if packages := options.get("packages"):
            job = replace(job, import_paths=(str(extra_packages(self._bench.stock, packages)),))
        traced = options.get("trace", self._trace)
        record, ran = self._run(role, label, job, expect, rival, traced)
        expected = expect.value if isinstance(expect, Arm) else expect
        outcome, detail = judge(ran, expected, options.get("symptom", self._symptom), self._bench.hang_counts())
        record.outcome, record.detail, record.level = outcome, " ".join(detail.split()), options.get("level", "engine")
        if role == "stock" and not extra:
            self._keep_for_bundle(record, job, expected)
        self._record(record, self._bench.result.extras if extra else self._bench.result.arms)
        records: dict[str, list[Any]] = {}
        for name, value in ran.events.get("record", []):
            records.setdefault(name, []).append(value)
        card = cards.arm(record, expected)
        arm = Arm(label, record.outcome, record.detail, card, ran.value, records, self.folder / record.log)
        if record.trace or record.warning or not traced:
            arm._trace = self.folder / record.trace if record.trace else record.warning or "it ran without trace=True"
        return arm if extra else arm._show()

    def _run(
        self, role: Role, label: str, job: Job, expect: Any, rival: str | None, traced: bool
    ) -> tuple[ArmRecord, Run]:
        bench, build = self._bench, self._bench.stock
        if isinstance(expect, Arm) and expect.outcome != "healthy":
            why = f"it needs the answer of {expect.label!r}, which is not healthy: {expect.detail}"
            return bench.not_run(role, label, job, why)
        if rival not in (None, "fix"):
            patch = read_patch(self._defect.patch(str(rival), build.version))
            try:
                build = apply_patches(build, [patch])
            except InputError as error:
                return bench.not_run(role, label, job, str(error))
        elif role == "fixed":
            build = self._fix.build() or build
        return bench.run(role, label, job, build, traced)

    def _keep_for_bundle(self, record: ArmRecord, job: Job, expected: Any) -> None:
        """repro.py is made from one stock arm: the first with the symptom, at engine level if there is one."""
        rank = (record.outcome == "symptom", record.level == "engine")
        if rank > self._kept[0] or record.label == self._kept[1]:
            self._kept = rank, record.label
            engines = [index for index, argument in enumerate(job.arguments) if isinstance(argument, Engine)]
            fields = {name: getattr(job, name) for name in ("source", "function", "arguments", "env")}
            stored = StoredScenario(
                label=record.label, engines=engines, expected=repr(expected), models=self.models._recipes, **fields
            )
            stored.save(self.folder)

    def _record(self, record: ArmRecord, arms: list[ArmRecord]) -> None:
        """Running a JupyterLab cell again replaces its arms, except true repeats, which must agree."""
        origin = self._origins[record.log] = _current_cell()

        def outdated(earlier: ArmRecord) -> bool:
            was = self._origins[earlier.log]
            rerun = origin and was and was.cell == origin.cell and was.execution != origin.execution
            return bool(rerun) and (earlier.inputs != record.inputs or earlier.outcome == "could-not-run")

        arms[:] = [earlier for earlier in arms if not outdated(earlier)] + [record]
        self._bench.reopen()


def _current_cell() -> _Origin | None:
    shell: Any = get_ipython()
    cell = hasattr(shell, "get_parent") and shell.get_parent().get("metadata", {}).get("cellId")
    return _Origin(cell, shell.execution_count) if cell else None
