"""Each kind of evidence that a verdict needs, and what is missing if it was not seen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ..results.result import ArmRecord, Changes, PathRecord, Purpose, Role
from .chance import SIGNIFICANT, fisher, runs_needed
from .path import place_of


@dataclass(frozen=True)
class Recheck:
    """A run that the verdict is waiting for."""

    purpose: Purpose
    of: ArmRecord
    watch_deleted: bool = False
    role: Role = "stock"


@dataclass(frozen=True)
class Gap:
    cause: str
    why: str
    recheck: Recheck | None = None
    condemns: bool = False  # it shows that the fix is wrong, and is not only a lack of proof


@dataclass(frozen=True)
class Pair:
    """Every run of one set of inputs, in order."""

    stock: list[ArmRecord]
    fixed: list[ArmRecord]

    @classmethod
    def of(cls, inputs: str, runs: Sequence[ArmRecord]) -> "Pair":
        same = [run for run in runs if run.inputs == inputs]
        return cls([run for run in same if run.role == "stock"], [run for run in same if run.role == "fixed"])

    @property
    def failing(self) -> list[ArmRecord]:
        return [run for run in self.stock if run.outcome == "symptom"]

    @property
    def counts(self) -> tuple[int, int, int]:
        """Stock's failures, stock's runs and the fixed runs. A reversal stops at a failure, so it would skew a race."""
        stock, fixed = ([run for run in runs if not run.purpose] for runs in (self.stock, self.fixed))
        if all(run.outcome == "symptom" for run in stock):
            stock, fixed = self.stock, self.fixed
        return sum(run.outcome == "symptom" for run in stock), len(stock), len(fixed)


def vllm_ran(arms: Sequence[ArmRecord]) -> Gap | None:
    for arm in arms:
        if not arm.called:
            return Gap("not-called", f"The {arm.role} arm {arm.label!r} never called vLLM.")
    return None


def nothing_left_out(arms: Sequence[ArmRecord]) -> Gap | None:
    for arm in arms:
        if arm.left_out:
            return Gap("left-out", f"Stock did not fail, but {arm.left_out[0]}.")
    return None


def own_files_only(run: ArmRecord, first: ArmRecord) -> Gap | None:
    """Whether it read nothing from earlier runs that `first` did not read too."""
    return _shared(set(run.borrowed) - set(first.borrowed))


def same_files(fixed: ArmRecord, failing: Sequence[ArmRecord]) -> Gap | None:
    """Whether stock, after the fixed run, failed with the files that the fixed run had found."""
    found = dict(fixed.borrowed)
    again = [run for run in failing if run.purpose]
    differences = [{each for each in run.borrowed if found.get(each[0], each[1]) != each[1]} for run in again]
    return _shared(min(differences, key=len, default=set()))


def same_miniatures(pair: Pair) -> Gap | None:
    stock, fixed = pair.failing[0].miniatures, pair.fixed[0].miniatures
    if differing := [model for model in stock.keys() & fixed.keys() if stock[model] != fixed[model]]:
        return Gap("unpaired", f"The two builds' libraries made different miniatures of {differing[0]}.")
    return None


def _shared(files: set[tuple[str, str]]) -> Gap | None:
    if not files:
        return None
    name = PurePath(min(files)[0]).name
    return Gap("shared-file", f"One run read {name}, which an earlier run wrote, so they had different inputs.")


def nothing_else_broke(pair: Pair, on_stock: Sequence[ArmRecord], exit_status_tells: bool) -> Gap | None:
    """`on_stock` is every run on stock. With --symptom, a script's exit status says nothing about what it caught."""
    tried = {test for run in pair.stock for test, result in run.tests if result in ("passed", "failed")}
    known = {each.signature for run in on_stock for each in run.survived} | {run.signature for run in on_stock}
    for run in pair.fixed:
        skipped = Counter(each for each in run.tests if each[1] != "passed") - Counter(
            pair.failing[0].tests
        )  # subtests
        if lost := tried - ({test for test, result in run.tests if result == "passed"} - {test for test, _ in skipped}):
            return Gap(
                "less-was-tried",
                f"The test {min(lost)} ran on stock, and was skipped with the fix, or expected to fail.",
            )
        for error in sorted(run.survived, key=lambda each: not each.in_fix):
            if error.signature not in known:
                what = "one of its own lines fails" if error.in_fix else f"{run.label!r} meets a new exception"
                condemns = error.in_fix or (error.in_vllm and not exit_status_tells)
                return Gap("new-traceback", f"With the fix, {what}: {error.summary}", condemns=condemns)
        if ways := _skipped(pair.failing[0].path, run.path):
            return Gap("less-was-tried", f"With the fix, {ways[0]}.")
    return None


def _skipped(stock: PathRecord, fixed: PathRecord) -> list[str]:
    """How the fixed run took another way round the place where stock failed."""
    emptied = [
        key for key, always in fixed.empty_loops.items() if key in (stock.full_loops if always else stock.failing_loops)
    ]
    found = [
        f"{place_of(key)}, which printed the symptom on stock, still prints"
        for key in stock.accusing
        if key in fixed.passed
    ]
    found += [f"the loop on {place_of(key)} is empty or cut short, and on stock it was not" for key in emptied]
    found += [
        f"the run does not get past {place_of(key)}, where stock failed" for key in stock.due if key not in fixed.passed
    ]
    return found + [each for each in fixed.passed_over if each not in stock.passed_over]


def controls_hold(controls: Sequence[ArmRecord], rechecks: Sequence[ArmRecord]) -> Gap | None:
    tried = {run.inputs for run in rechecks if run.purpose == "control"}
    for control in controls:
        if control.inputs not in tried:
            return Gap(
                "unpaired",
                f"The control {control.label!r} has not run with the fix.",
                Recheck("control", control, role="fixed"),
            )
    return None


def reach(pair: Pair, changes: Changes) -> Gap | None:
    if changes.unwatched or any(run.lines for run in pair.fixed + pair.stock):
        return None
    if not (changes.whole_files or any(line.statement for line in changes.lines)):
        return Gap("no-reach", "The fix changes only comments or layout, so it cannot be why the fixed arm passed.")
    deletes = any(line.sign == "-" and line.statement for line in changes.lines)
    watched = any(run.purpose == "reversal" for run in pair.stock)
    recheck = Recheck("reversal", pair.failing[0], watch_deleted=True) if deletes and not watched else None
    return Gap("no-reach", "The fixed arm passed without running any line that the fix changes.", recheck)


def reversal(pair: Pair) -> Gap | None:
    first = pair.failing[0]
    asked = [run for run in pair.stock if not run.purpose]
    again = [run for run in pair.stock if run.purpose]
    signatures = {run.signature for run in asked if run.outcome == "symptom"}
    if any(run.outcome == "symptom" and (run.named or run.signature in signatures) for run in again):
        return None
    recheck = Recheck("reversal", first) if len(again) < len(asked) else None
    if not again:
        return Gap("no-reversal", "Stock has not run again since the fixed arm.", recheck)
    what = "was healthy" if again[-1].outcome == "healthy" else f"ended in another way ({again[-1].detail})"
    return Gap("no-reversal", f"Stock failed and the fixed arm passed, but then stock ran again and {what}.", recheck)


def breaks_again(broken: ArmRecord, rechecks: Sequence[ArmRecord]) -> Gap | None:
    """One failure with a patch could be chance. So stock must be healthy once more, and the patch fail once more."""
    for role in ("stock", "fixed"):
        again = next((run for run in rechecks if run.role == role and run.purpose == "reversal"), None)
        if again is None:
            return Gap(
                "no-reversal", "The failure with your patch was seen once.", Recheck("reversal", broken, role=role)
            )
        if again.signature != (broken.signature if role == "fixed" else "passed"):
            return Gap("no-reversal", "The run failed with your patch, but the two builds did not do the same again.")
    return None


def beyond_chance(pair: Pair) -> Gap | None:
    failures, stock_runs, fixed_runs = pair.counts
    if failures == stock_runs or (p := fisher(failures, stock_runs, fixed_runs)) < SIGNIFICANT:
        return None
    needed = runs_needed(failures, stock_runs)
    return Gap(
        "too-few-runs",
        f"Stock fails only sometimes ({stock_runs - failures} healthy, {failures} symptom), and {fixed_runs} healthy "
        f"fixed runs could be chance (p = {p:.2g}). At that rate it would take {needed - stock_runs} more runs of "
        f"each arm, as with --repeat {needed}.",
    )
