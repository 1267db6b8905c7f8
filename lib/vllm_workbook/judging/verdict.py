"""Gives an experiment its verdict. A definite one needs all of its evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..results.result import ArmRecord, Changes, Evidence, Result, Verdict
from . import evidence
from .chance import fisher
from .evidence import Gap, Pair, Recheck
from .exceptions import told_by
from .question import TIMEOUT
from .rules import with_next_step
from .upstream import weigh

_NAMES = {
    "vllm-ran": "vLLM's code was called, and not only imported",
    "right-build": "Every process ran the build under test",
    "vllms-doing": "The failure is vLLM's doing",
    "reach": "Lines that the fix changes ran",
    "reversal": "Stock failed in the same way again after the fixed arm",
    "nothing-else-broke": "The fix broke nothing else that was tried",
    "nothing-left-out": "Nothing was skipped, lost or taken away",
}
_ACCEPT_IT = (
    "If that refusal is the cure, accept it: catch its type around that call, check its message, and end there."
)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    cause: str = ""  # of an inconclusive verdict
    recheck: Recheck | None = None  # a run that could settle it
    evidence: list[Evidence] = field(default_factory=list)


class _Withheld(Exception):
    def __init__(self, gap: Gap) -> None:
        self.gap = gap


def decide(result: Result, fix_in_play: bool) -> Decision:
    judge = _Judge(result)
    try:
        verdict, reason = judge.verdict(fix_in_play)
    except _Withheld as withheld:
        gap = withheld.gap
        if gap.condemns:
            return Decision("fix-failed", gap.why, evidence=judge.checklist())
        return Decision("inconclusive", with_next_step(gap.cause, gap.why), gap.cause, gap.recheck, judge.checklist())
    return Decision(verdict, reason, evidence=judge.checklist())


def exit_status(verdict: Verdict, own_fix: bool) -> int:
    """`own_fix`: the user gave a fix to try, so a healthy stock is not what they came to show."""
    if verdict == "inconclusive":
        return 125
    return 0 if verdict == "fix-confirmed" or (verdict == "not-reproduced" and not own_fix) else 1


def _require(gap: Gap | None) -> None:
    if gap:
        raise _Withheld(gap)


class _Judge:
    """Asks for each kind of evidence in turn, and notes what it was shown."""

    def __init__(self, result: Result) -> None:
        self.result, self.is_script = result, result.script is not None
        self.runs = result.arms + [run for run in result.rechecks if run.purpose != "canary"]
        self.controls = [arm for arm in result.arms if arm.role == "control"]
        self.stock = [arm for arm in result.arms if arm.role == "stock"]
        self.fixed = [run for run in self.runs if run.role == "fixed"]
        self.seen: dict[str, bool] = {}

    def checklist(self) -> list[Evidence]:
        return [
            Evidence(name=name, claim=claim, seen=self.seen[name])
            for name, claim in _NAMES.items()
            if name in self.seen
        ]

    def demand(self, name: str, gaps: Sequence[Gap | None]) -> None:
        self.seen[name] = not any(gaps)
        _require(next(filter(None, gaps), None))

    def verdict(self, fix_in_play: bool) -> tuple[Verdict, str]:
        if self.runs:
            self.seen["right-build"] = all(run.cause != "wrong-build" and run.vllm for run in self.runs)
        if self.stock:
            self.seen["vllm-ran"] = all(arm.called for arm in self.stock)
        self._check_set_up()
        failing = [arm for arm in self.stock if arm.outcome == "symptom"]
        if not failing:
            reason = self._healthy_stock()
            return "not-reproduced", self._harmless_patch() if self.result.seeks_a_regression else reason
        _require(evidence.vllm_ran(failing))
        self.seen["vllm-ran"] = self.seen["vllms-doing"] = True
        pairs = [Pair.of(inputs, self.runs) for inputs in dict.fromkeys(arm.inputs for arm in failing)]
        for pair in pairs:
            _require(next((_not_judged(run) for run in pair.stock if not run.purpose and _is_unjudged(run)), None))
        if not fix_in_play:
            return "reproduced", self._failing_stock(pairs[0])
        self._check_cure(pairs)
        for pair in pairs:
            _require(evidence.same_miniatures(pair))
        self._check_proof(pairs)
        return "fix-confirmed", self._cured(pairs[0])

    def _check_set_up(self) -> None:
        for arm in self.controls:
            if arm.outcome != "healthy":
                cause = arm.cause if arm.outcome == "could-not-run" else "control-failed"
                _require(Gap(cause, f"The control {arm.label!r} is not healthy: {arm.detail}"))
        if not self.stock:
            _require(Gap("no-stock-arm", "No stock arm ran."))
        if not (self.controls or self.is_script):
            _require(Gap("no-control", "No control ran, so nothing shows that the set-up works."))

    def _healthy_stock(self) -> str:
        for arm in self.stock:
            if arm.outcome != "healthy":
                self.seen["vllms-doing"] = arm.outcome == "other-failure"
                _require(_not_judged(arm))
        self.demand("vllm-ran", [evidence.vllm_ran(self.stock)])
        self.demand("nothing-left-out", [evidence.nothing_left_out(self.stock)])
        states_a_trigger = any(run.preconditions for run in self.runs)
        for arm in self.stock:
            healthy = f"The stock arm {arm.label!r} is healthy, but"
            if any(control.job == arm.job for control in self.controls):
                _require(Gap("no-trigger", f"{healthy} it has the same inputs as a control."))
            if states_a_trigger and not arm.preconditions:
                _require(Gap("no-trigger", f"{healthy} never said that it reached the trigger."))
            for claim, held in arm.preconditions.items():
                if not held:
                    _require(Gap("no-trigger", f"{healthy} it was not seen that {claim}."))
        first = self.stock[0]
        if first.preconditions:
            return f"Stock is healthy, and it was seen that {next(iter(first.preconditions))}."
        if not self.is_script:
            return "Stock is healthy. The scenario states no precondition, so it may never have reached a trigger."
        if first.checks_nothing and first.exchanges:
            though = f", though {first.warning}" if first.warning else ""
            reason = f"The server stayed up and gave no 5xx{though}. If an answer is wrong, name it with --symptom."
        elif first.checks_nothing:
            reason = (
                "Stock exited 0, but the script checks nothing. Add an assert, or name wrong output with --symptom."
            )
        elif self.result.script and self.result.script.symptom not in (None, TIMEOUT):
            reason = "Stock exited 0, and nothing in its output matches --symptom."
        else:
            reason = f"Stock is healthy, though {first.warning}." if first.warning else "Stock is healthy."
        script = self.result.script
        is_streamed = any(each.response.startswith(("data:", "event:")) for each in first.exchanges)
        if script and script.replies and is_streamed and not re.search("stream.interval", script.serve or ""):
            reason += " The stream came a token at a time. To try more, give the server --stream-interval."
        if first.miniatures and not (script and script.replies):
            reason += " This ran on a miniature, and the real weights may matter."
        if first.device == "cpu":
            reason += " This ran on CPU, where a defect in a GPU kernel cannot show."
        return reason

    def _harmless_patch(self) -> str:
        if not self.fixed:
            _require(Gap("unpaired", "Nothing ran with your patch."))
        for run in self.fixed:
            if run.outcome == "could-not-run":
                _require(Gap(run.cause, f"The run with your patch {_is_open(run)}: {run.detail}"))
            if run.outcome != "healthy":
                _require(evidence.own_files_only(run, self.stock[0]))
                _require(evidence.breaks_again(run, self.result.rechecks))
                self.seen["vllms-doing"] = True
                why = f"Your patch breaks this. Without it the run is healthy. With it: {run.detail}"
                _require(Gap("", why, condemns=True))
        return "The run is healthy, with your patch and without it."

    def _failing_stock(self, pair: Pair) -> str:
        first = pair.failing[0]
        failures, runs, _ = pair.counts
        if failures == runs:
            return f"Stock shows the symptom: {first.detail}"
        for run in pair.stock:
            _require(evidence.own_files_only(run, pair.stock[0]))
        return f"Stock shows the symptom in {failures} of {runs} runs: {first.detail}"

    def _check_cure(self, pairs: list[Pair]) -> None:
        for run in self.fixed:
            twins = [arm for arm in self.stock if arm.job == run.job]
            if twins and run.purpose != "control" and all(arm.inputs != run.inputs for arm in twins):
                _require(
                    Gap("unpaired", f"The stock and fixed arms {run.label!r} were expected to give different things.")
                )
        for run in self.fixed:
            has_failed = run.outcome in ("symptom", "other-failure")
            twins = [arm for arm in self.result.arms if arm.role != "fixed" and arm.inputs == run.inputs]
            if twins and (has_failed or not run.called):
                _require(evidence.own_files_only(run, twins[0]))
            if has_failed:
                self._condemn(run)
        for run in self.fixed:
            if run.outcome != "healthy":
                _require(Gap(run.cause, f"The fixed arm {run.label!r} {_is_open(run)}: {run.detail}"))
        for pair in pairs:
            if not pair.fixed:
                label = pair.stock[0].label
                _require(Gap("unpaired", f"No fixed arm ran the same scenario and inputs as the stock arm {label!r}."))

    def _condemn(self, run: ArmRecord) -> None:
        if run.purpose == "control":
            self.seen["nothing-else-broke"] = False
            _require(Gap("", f"The fix breaks the control {run.label!r}: {run.detail}", condemns=True))
        if refusal := _refusal_in(run):
            why = f"The fix refuses what {run.label!r} asks for. A line of the patch raises: {refusal}"
            _require(Gap("", f"{why} {_ACCEPT_IT}", condemns=True))
        what = "still shows the symptom" if run.outcome == "symptom" else "fails in another way"
        same = Pair.of(run.inputs, self.runs).fixed
        failures = sum(other.outcome != "healthy" for other in same)
        if failures < len(same):
            what += f" in {failures} of {len(same)} runs"
        if self.result.changes and not self.result.changes.unwatched:
            self.seen["reach"] = bool(run.lines)
            if not run.lines and run.outcome == "symptom":
                what += ", and no line that the fix adds ran"
        why = f"With the fix, {run.label!r} {what}: {run.detail}"
        _require(
            Gap(
                "",
                with_next_step("no-reach", why)
                if self.seen.get("reach") is False and run.outcome == "symptom"
                else why,
                condemns=True,
            )
        )

    def _check_proof(self, pairs: list[Pair]) -> None:
        result = self.result
        on_stock = [run for run in self.runs if run.role != "fixed"]
        exit_status_tells = result.script is None or result.script.symptom is None
        broke = [evidence.nothing_else_broke(pair, on_stock, exit_status_tells) for pair in pairs]
        broke += [weigh(result.upstream_tests), evidence.controls_hold(self.controls, result.rechecks)]
        self.demand("nothing-else-broke", broke)
        changes = result.changes or Changes()
        self.demand("reach", [evidence.reach(pair, changes) for pair in pairs])
        if changes.unwatched:
            del self.seen["reach"]
        for pair in pairs:
            if not any(run.purpose for run in pair.stock):  # too few runs are not worth a reversal
                _require(evidence.beyond_chance(pair))
        self.demand("reversal", [evidence.reversal(pair) for pair in pairs])
        for pair in pairs:
            _require(evidence.beyond_chance(pair))
            _require(evidence.same_files(pair.fixed[0], pair.failing))

    def _cured(self, pair: Pair) -> str:
        detail = pair.failing[0].detail
        failures, stock_runs, fixed_runs = pair.counts
        stock, fixed = pair.failing[0], pair.fixed[0]
        if failures == stock_runs:
            reason = f"Stock shows the symptom ({detail}). With the fix, the same run is healthy."
            if stock.pool_blocks and fixed.pool_blocks not in (0, stock.pool_blocks):
                sizes = f"Stock ran with {stock.pool_blocks} blocks. With the fix, the run takes {fixed.pool_blocks}"
                reason = f"Stock shows the symptom ({detail}). {sizes}, and is healthy."
            elif fixed.refusals and not fixed.pool_blocks:
                refusal = fixed.refusals[0][:300]
                reason = f"Stock shows the symptom ({detail}). The fix raises {refusal!r}, and the run is healthy."
        else:
            reason = (
                f"Stock shows the symptom in {failures} of {stock_runs} runs ({detail}), and the fix in none of "
                f"{fixed_runs} (Fisher's exact test, p = {fisher(failures, stock_runs, fixed_runs):.2g})."
            )
        if stock.cause == "symptom-printed" and fixed.has_no_check:
            reason += " That only means that the symptom's text is gone: the script has no check, so read its output."
        if self.result.upstream_tests:
            count = sum(record.passing for record in self.result.upstream_tests)
            reason += f" It breaks none of the {count} upstream tests that were tried and pass on stock."
        if mended := [test for record in self.result.upstream_tests for test in record.mended]:
            more = f" and {len(mended) - 3} more" if len(mended) > 3 else ""
            reason += f" It mends {', '.join(mended[:3])}{more}."
        return reason


def _refusal_in(run: ArmRecord) -> str:
    """The message with which the fix ended the run, perhaps inside another exception."""
    said = " ".join(told_by(run.failure).split()) if run.failure else run.detail
    return next((each if each.endswith(".") else f"{each}." for each in run.refusals if each[:100] in said), "")


def _is_unjudged(arm: ArmRecord) -> bool:
    return arm.outcome in ("could-not-run", "other-failure")


def _is_open(arm: ArmRecord) -> str:
    return "is in doubt" if arm.cause in arm.doubts else "could not run"


def _not_judged(arm: ArmRecord) -> Gap:
    if arm.outcome == "could-not-run":
        return Gap(arm.cause, f"The stock arm {arm.label!r} {_is_open(arm)}: {arm.detail}")
    return Gap("other-failure", f"The stock arm {arm.label!r} failed, but not with the symptom: {arm.detail}")
