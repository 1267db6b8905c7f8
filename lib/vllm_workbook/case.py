"""The notebook's side of the workbook: run arms, show them, and reach a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from IPython.core.getipython import get_ipython

from .arm import Arm
from .bench import Bench
from .builds.apply import apply_patches
from .builds.build import Build
from .builds.extras import extra_packages
from .builds.patches import read_patch
from .catalogue import find_defect
from .errors import InputError, unknown
from .expectations import ANYTHING, Symptom
from .inside.settings import smallest_block
from .judge import judge
from .models import Models
from .report import cards, excerpts
from .result import ArmRecord, Level, Role
from .runner.job import Engine, Job
from .runner.run import Run
from .sharing.scenario import Scenario as StoredScenario

Scenario = Callable[..., Any]
Depth = Literal["quick", "full"]
_MISFIT = "the catalogued fix does not apply to this build, so none was tried; give your own with --patch"


class ArmOptions(TypedDict, total=False):
    label: str
    env: dict[str, Any]
    level: Level
    symptom: Symptom
    depth: Depth
    packages: list[str]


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
    ) -> None:
        self._defect = find_defect(defect)
        if not isinstance(fix, bool):
            raise InputError(f"`fix` must be True or False, not {fix!r}.")
        if depth not in ("quick", "full"):
            raise unknown("depth", depth, ["quick", "full"])
        paths = [patches] if isinstance(patches, str | Path) else patches
        self._own_patches = [read_patch(Path(path)) for path in paths]
        self._symptom, self._depth = symptom, depth
        self._no_fix = None if fix else "no fix is in play"
        self._bench = Bench(defect, self._defect.title, vllm or self._defect.release, device, timeout)
        self._fixed: Build | None = None
        self._origins: dict[str, _Origin | None] = {}  # by log
        self._kept: tuple[tuple[bool, ...], str] = (), ""
        self.models = Models(self._bench, self._defect)
        if self._own_patches and fix:
            self._fixed_build()  # a bad patch should not cost the user the stock arms' time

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
        if name is None and self._no_fix:
            return cards.note(f"There is no patch to show: {self._no_fix}.")
        own = self._own_patches if name is None else []
        patches = own or [read_patch(self._defect.patch(name or "fix", self._bench.stock.version))]
        return excerpts.diffs(patches, folded=name is not None)

    def verdict(self) -> cards.Card:
        self._bench.decide(fix_in_play=not self._no_fix)
        result = self._bench.result
        if result.verdict == "reproduced" and self._no_fix == _MISFIT:
            self._bench.conclude("reproduced", f"{result.reason} ({_MISFIT})")
        return cards.verdict(result)

    def environment(self) -> cards.Card:
        return cards.environment(self._bench.result)

    def _fixed_build(self) -> Build:
        if self._fixed is None:
            stock = self._bench.stock
            patches = self._own_patches or [read_patch(self._defect.patch("fix", stock.version))]
            self._fixed = apply_patches(stock, patches)
            self._bench.keep(patches, self._fixed)
        return self._fixed

    def _why_skip(self, role: Role, options: ArmOptions) -> str | None:
        if options.get("depth") == "full" and self._depth != "full":
            return cards.ONLY_AT_FULL_DEPTH
        if role != "fixed":
            return None
        if not self._no_fix:
            if not any(arm.role == "stock" and arm.outcome == "symptom" for arm in self._bench.result.arms):
                return "stock has shown no symptom to fix"
            try:
                self._fixed_build()
            except InputError as error:  # only the catalogued fix gets here: the user's own was tried at the start
                self._bench.result.environment["Patch notes"] = str(error)
                self._no_fix = _MISFIT
        return self._no_fix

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
        if why := self._why_skip(role, options):
            arm = Arm(label, "skipped", why, cards.note(f"The {role} arm {label!r} is skipped: {why}."))
            return arm if extra else arm._show()
        if packages := options.get("packages"):
            job = replace(job, import_paths=(str(extra_packages(self._bench.stock, packages)),))
        record, ran = self._run(role, label, job, expect, rival)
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
        return arm if extra else arm._show()

    def _run(self, role: Role, label: str, job: Job, expect: Any, rival: str | None) -> tuple[ArmRecord, Run]:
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
            build = self._fixed_build()
        return bench.run(role, label, job, build)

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
