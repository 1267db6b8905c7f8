"""A user's script on stock and on a fix, as `Case` does it for a scenario."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from .bench import Bench
from .builds.apply import apply_patches
from .builds.build import Build
from .builds.patches import read_patch
from .builds.sources import find, obtain
from .errors import InputError
from .report import cards, excerpts
from .report.redact import redact_tree
from .result import ArmRecord, Role, ScriptRecord
from .runner.output import difference
from .runner.run import Run
from .runner.script import Repeats, Script
from .runner.site import script_settings
from .script_judge import judge_script
from .trace import empty_trace, read_trace
from .upstream.running import run_upstream_tests
from .upstream.tree import tidy_paths

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_NEIGHBOURS, _NEIGHBOUR_BYTES = 20, 2**20


def check_options(symptom: str | None, repeat: int, patches: Sequence[object], fixed: str | None) -> None:
    if patches and fixed:
        raise InputError("A patch and --fixed are two ways to give the fix. Choose one of them.")
    if repeat < 1:
        raise InputError(f"--repeat must be at least 1, not {repeat}.")
    try:
        if symptom is not None and re.search(symptom, ""):
            raise InputError(f"The symptom {symptom!r} matches any output, even none.")
    except re.error as error:
        raise InputError(f"The symptom {symptom!r} is not a regular expression: {error}.") from None


class Check:
    """The arguments are those of `vllm-workbook check`. The script runs in `cwd`, and is read afresh for each arm."""

    def __init__(
        self,
        script: str | Path,
        *,
        vllm: str,
        arguments: Sequence[str] = (),
        cwd: str | Path = ".",
        patches: Sequence[str | Path] = (),
        fixed: str | None = None,
        symptom: str | None = None,
        repeat: int = 1,
        device: str = "auto",
        timeout: float = 600,
        trace: bool = False,
    ) -> None:
        check_options(symptom, repeat, patches, fixed)
        self._script = Script.read(Path(script), tuple(arguments), Path(cwd).expanduser().absolute())
        self._patches = [read_patch(Path(path)) for path in patches]
        self._symptom, self._repeat, self._traced = symptom, repeat, trace
        other = find(fixed) if fixed else None
        name = self._script.path.name
        bench = self._bench = Bench("check", f"{name} on vLLM", vllm, device, timeout, most_gpus=None)
        bench.result.title += f" {bench.stock.version}"
        bench.result.script = ScriptRecord(
            name=name, arguments=list(arguments), symptom=symptom, is_pytest=self._script.is_pytest
        )
        self._runs: dict[str, Run] = {}  # by log
        self._fixed: Build | None = None
        self._tests_from = other or bench.source
        if other is not None:
            self._fixed = bench.compare_with(obtain(other))
        elif self._patches:
            self._fixed = apply_patches(bench.stock, self._patches)
            bench.keep(self._patches, self._fixed)
        self._touched = frozenset(bench.stock.differing(self._fixed) if self._fixed else ())

    def script(self) -> cards.Card:
        return excerpts.python_file(self._script.path.name, self._script.text)

    def patch(self) -> cards.Card:
        if self._patches:
            return excerpts.diffs(self._patches)
        return excerpts.between(self._bench.stock, self._fixed) if self._fixed else cards.note("No fix is in play.")

    def stock(self) -> cards.Card:
        """Run the script on stock. This replaces any earlier runs."""
        self._bench.result.arms.clear()
        return self._run("stock", self._bench.stock)

    def fixed(self) -> cards.Card:
        """Run the script with the fix, unless stock has shown nothing to fix."""
        arms = self._bench.result.arms
        arms[:] = [arm for arm in arms if arm.role == "stock"]
        if self._fixed is None:
            return cards.note("No fix is in play, so there is no fixed arm.")
        if not any(arm.outcome == "symptom" or self._hung(arm) for arm in arms):
            return cards.note("The fixed arm is skipped: stock has shown no symptom to fix.")
        undecided = [arm for arm in arms if arm.outcome != "symptom"]
        card = self._run("fixed", self._fixed)
        if any(arm.outcome == "symptom" for arm in undecided):
            why = "The fixed arm passed in under half the limit, so the hang on stock counts as the symptom."
            return cards.joined([card, cards.note(why)])
        return card

    def difference(self) -> cards.Card:
        """How the output changes from stock to fixed."""
        arms = self._bench.result.arms
        stock = next((arm for arm in arms if arm.role == "stock" and arm.outcome == "symptom"), None)
        fixed = next((arm for arm in arms if arm.role == "fixed"), None)
        if stock is None or fixed is None:
            return cards.note("There are no two outputs to compare.")
        return excerpts.listing(
            "Output: - stock, + fixed", excerpts.diff_rows(difference(self._log(stock), self._log(fixed)))
        )

    def trace(self, role: Role = "stock") -> "DataFrame":
        """The trace of the first run on "stock" or "fixed". Empty if there was no such run."""
        if not self._traced:
            raise InputError("Nothing was traced. Set trace = True, and run the script again.")
        arm = next((arm for arm in self._bench.result.arms if arm.role == role and arm.trace), None)
        return read_trace(self._bench.folder / arm.trace) if arm else empty_trace()

    def upstream_tests(self, paths: Sequence[str]) -> cards.Card:
        """Run these of vLLM's own tests on stock and on the fix. One that the fix breaks makes it `fix-failed`."""
        wanted = tidy_paths(paths)
        if self._fixed is None or all(arm.role != "fixed" for arm in self._bench.result.arms):
            return cards.note("The upstream tests are skipped: no fixed arm ran.")
        return run_upstream_tests(self._bench, self._fixed, self._tests_from, self._patches, wanted)

    def verdict(self) -> cards.Card:
        self._bench.decide(fix_in_play=self._fixed is not None, needs_control=False, also_check=self._fixed)
        result = self._bench.result
        if result.verdict == "not-reproduced" and self._bench.device.kind == "cpu":
            self._bench.conclude(
                result.verdict, f"{result.reason} This ran on CPU, where a defect in a GPU kernel cannot show."
            )
        return cards.verdict(result)

    def environment(self) -> cards.Card:
        return cards.environment(self._bench.result)

    def _log(self, arm: ArmRecord) -> str:
        return arm.read_log(self._bench.folder)

    def _hung(self, arm: ArmRecord) -> bool:
        """Whether it ran out of time, with nothing else to explain it."""
        return arm.detail == self._runs[arm.log].detail and self._runs[arm.log].ending == "hung"

    def _run(self, role: Role, build: Build) -> cards.Card:
        bench = self._bench
        script = self._script = Script.read(self._script.path, self._script.arguments, self._script.cwd)
        with closing(Repeats(script, build, bench.device, bench.timeout, warm=self._repeat > 1)) as repeats:
            for number in range(1, self._repeat + 1):
                label = script.path.name + f", run {number}" * (self._repeat > 1)
                log = bench.log_for(f"{role} {label}")
                ran = repeats.run(log, bench.trace_beside(log) if self._traced else None)
                self._record(bench.record(role, label, ran, build, bench.device, log, script.fingerprint), ran, build)
        return cards.script_arms([(arm, self._log(arm)) for arm in bench.result.arms if arm.role == role])

    def _record(self, arm: ArmRecord, ran: Run, build: Build) -> None:
        bench = self._bench
        if self._script.is_pytest:
            ran.events["tests"] = []
        judged = judge_script(ran, self._log(arm), self._symptom, bench.device.kind, self._touched)
        arm.outcome, arm.detail = judged.outcome, " ".join(judged.detail.split())
        arm.failure, arm.warning, arm.value = judged.failure, judged.warning or arm.warning, None
        arm.level = "engine" if "engine" in ran.events else "component"
        arm.env = redact_tree(script_settings(build, bench.device), bench.clean)
        self._runs[arm.log] = ran
        bench.result.arms.append(arm)
        self._weigh_against_stock(arm)
        self._keep_files(ran)
        bench.reopen()

    def _weigh_against_stock(self, arm: ArmRecord) -> None:
        """What only both arms together can tell: whether a hang is real, and whether a failure is the same one."""
        if arm.role != "fixed":
            return
        stock = [other for other in self._bench.result.arms if other.role == "stock"]
        half = self._bench.timeout / 2
        if arm.outcome == "healthy" and arm.seconds < half:
            for other in filter(self._hung, stock):
                other.outcome = "symptom"
        if arm.outcome == "could-not-run" and self._hung(arm) and all(other.seconds < half for other in stock):
            arm.outcome = "other-failure"
        kinds = {other.failure and other.failure.type for other in stock if other.outcome == "symptom"}
        if arm.outcome == "symptom" and self._symptom is None and (arm.failure and arm.failure.type) not in kinds:
            arm.outcome = "other-failure"
        failing = {test for other in stock for test, result in self._tests(other) if result in ("failed", "error")}
        if arm.outcome == "healthy" and (
            unproven := failing - {t for t, result in self._tests(arm) if result == "passed"}
        ):
            arm.outcome, arm.detail = "could-not-run", f"{min(unproven)} failed on stock, and was skipped with the fix"

    def _tests(self, arm: ArmRecord) -> list[tuple[str, str]]:
        return self._runs[arm.log].events.get("test", [])

    def _keep_files(self, ran: Run) -> None:
        """Copy the script, and the small text files beside it that it read, into the result folder."""
        source, kept = self._script.path, self._bench.folder / "script"
        kept.mkdir(exist_ok=True)
        (kept / source.name).write_text(self._script.text, encoding="utf-8")
        names = [_source_of(Path(name)) for name in ran.events.get("neighbour", [])]
        for name in [name for name in names if _is_shareable(source.parent, name)][:_MOST_NEIGHBOURS]:
            if name != Path(source.name) and not (source.parent / name).is_relative_to(self._bench.folder):
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (kept / name).write_bytes((source.parent / name).read_bytes())


def _source_of(name: Path) -> Path:
    return name.parents[1] / f"{name.name.partition('.')[0]}.py" if name.parent.name == "__pycache__" else name


def _is_shareable(folder: Path, name: Path) -> bool:
    path = folder / name
    if any(part.startswith(".") or part in ("vllm", "site-packages") for part in name.parts) or not path.is_file():
        return False
    try:
        return path.stat().st_size <= _NEIGHBOUR_BYTES and "\0" not in path.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError):
        return False
