"""Turns a run into an arm's record, and gives each arm its outcome in the light of the others."""

import re
from collections.abc import Sequence

from ..inside import events
from ..results.result import ArmRecord, Outcome, Survived
from ..results.run import Run
from .causes import Kind
from .exceptions import lost_contact
from .facts import Facts, told
from .question import TIMEOUT, Question
from .rules import CAUSES, KINDS, Finding, facts_of, findings
from .signs import has_called

_SHUTTING_DOWN = ("KeyboardInterrupt", "CancelledError", "SystemExit", "GeneratorExit")
_TYPOS = ("NameError", "UnboundLocalError")
_SLIPS = (*_TYPOS, "AttributeError", "TypeError", "KeyError", "IndexError", "ZeroDivisionError")  # no fix means these
_PLAIN_DETAIL = ("aborted", "wrong-build", "hang")
_NAME_IT = "if that is the defect, name it with --symptom"
_CUT_SHORT = "max_tokens or a stop word cut the dictated reply short"


def judge_arm(arm: ArmRecord, run: Run, log: str, question: Question) -> None:
    """Fill in what one run shows. `settle` then gives the outcome."""
    facts = facts_of(run, log, question)
    finding, *others = findings(facts)
    kind = KINDS[finding.cause]
    arm.cause, arm.failure, arm.called = finding.cause, finding.failure, has_called(facts)
    arm.first_called = (run.first(events.VllmCalled) or events.VllmCalled()).file
    arm.doubts = [each.cause for each in [finding, *others] if KINDS[each.cause] is Kind.UNPROVEN]
    arm.named = None if kind is Kind.NOT_VLLMS or finding.cause == "no-engine-starts" else facts.is_named
    arm.named = None if finding.cause == "swallowed" else arm.named
    arm.detail = _detail(finding, facts, arm)
    is_placed = finding.cause in ("own-check", "crash")
    arm.signature = (
        arm.failure.signature if arm.failure else finding.detail.partition(" after: ")[0] if is_placed else arm.cause
    )
    for claim, held in run.all(events.Precondition):
        arm.preconditions[claim] = arm.preconditions.get(claim, False) or held
    lines = run.all(events.LineRan)
    arm.lines = {name: sorted({line for file, line in lines if file == name}) for name, _ in lines}
    arm.borrowed = sorted({(name, digest) for name, digest in run.all(events.FileBorrowed)})
    arm.tests = [(test, result) for test, result in run.all(events.TestEnded)]
    arm.pool_blocks = next((start.blocks for start in reversed(run.all(events.EngineStart)) if start.finished), 0)
    failed = [each for each in run.errors if each.fate == "fatal" or each is facts.culprit]
    arm.path = facts.path.record([each.failure.steps for each in failed if each.failure.steps], facts.printed_symptom)
    arm.has_no_check = not facts.path.can_fail and not (
        arm.path.accusing or any(step.branch for step in facts.path.steps.values())
    )
    arm.checks_nothing = not facts.path.can_fail and question.symptom is None and question.server != "alone"
    arm.survived = _survived(facts) if arm.role == "fixed" else [each for each in _survived(facts) if not each.in_fix]
    refusals = [each.failure for each in run.errors if each.fate == "in the fix" and each.failure.deliberate]
    arm.refusals = [" ".join(each.message.split()) for each in refusals if each.type != "AssertionError"]
    arm.left_out = _left_out(facts, arm) if kind is Kind.HEALTHY else []
    arm.warning = _warning(facts, arm)


def _detail(finding: Finding, facts: Facts, arm: ArmRecord) -> str:
    detail = finding.detail
    if finding.cause == "value-refused" and finding.failure:  # pydantic gives its reason after the first line
        detail = f"{finding.failure.type}: {finding.failure.message[:400]}"
    elif finding.cause == "model-files":
        detail = "".join(f"for {model.name}, " for model in facts.run.all(events.ModelNamed)[-1:]) + detail
    if arm.refused and finding.cause != "passed":
        detail += f" (refused: {', '.join(arm.refused)})"
    is_plain = KINDS[finding.cause] in (Kind.VLLMS, Kind.HEALTHY) or arm.named or finding.cause in _PLAIN_DETAIL
    lines = (detail if is_plain else f"{CAUSES[finding.cause].meaning}: {detail}").splitlines()
    return " ".join(filter(None, map(str.strip, lines)))  # the spaces within a line may be the defect


def _survived(facts: Facts) -> list[Survived]:
    """The exceptions that it printed, those of vLLM's that a catch-all could be hiding, and accidents in the fix."""
    found = {}
    hidden = [each.failure for each in facts.run.errors if each.fate == "caught" and each.is_broad]
    expected = {each.summary.partition(":")[0] for each in facts.path.stumbles}
    for error in facts.run.errors:
        failure, is_hidden = error.failure, error.failure in hidden and error.failure.owner == "vllm"
        is_a_slip = failure.type in _SLIPS and not failure.deliberate
        in_fix = error.fate == "in the fix" and is_a_slip
        reached_a_catch_all = any(str(each) == str(failure) for each in hidden)
        is_meant = failure.type in expected and not reached_a_catch_all
        is_kept = (
            error.fate == "printed"
            or (is_hidden and (is_a_slip or facts.question.symptom))
            or (in_fix and not is_meant)
        )
        if is_kept and not (failure.is_wrapper or failure.type in _SHUTTING_DOWN):
            is_a_typo = in_fix and (failure.type in _TYPOS or reached_a_catch_all)
            if is_a_typo or failure.signature not in found:
                found[failure.signature] = Survived(
                    signature=failure.signature,
                    summary=failure.summary,
                    in_vllm=failure.owner == "vllm",
                    in_fix=is_a_typo,
                )
    return list(found.values())


def _left_out(facts: Facts, arm: ArmRecord) -> list[str]:
    """What a healthy run did not try, or hid."""
    run, can_fail = facts.run, facts.path.can_fail
    parts = [f"the test {test} was {result}" for test, result in arm.tests if result != "passed"]
    parts += [
        f"the test {test} returns a value or a coroutine, which pytest ignores"
        for (test,) in run.all(events.TestReturned)
    ]
    parts += [f"two tests are named {name}, so the first never ran" for (name,) in run.all(events.TestReplaced)]
    parts += [f"line {guard.line} takes another way without a GPU" for guard in run.all(events.GpuGuard)]
    parts += [f"CPU mode took away {feature}" for (feature,) in run.all(events.TakenAway)]
    parts += [f"a child exited with {status!r}, and that was ignored" for (status,) in run.all(events.ChildExited)]
    parts += [f"it is confined, and was refused {what}" for what in arm.refused]
    never_awaited = re.findall(r"(?m)^(?!.*-packages/).*RuntimeWarning: coroutine '(\S+)' was never awaited", facts.log)
    parts += [f"{name}() was called and never awaited" for name in never_awaited] + arm.path.passed_over
    for error in facts.lost_errors + [each for each in run.errors if each.fate == "fatal"]:
        if error.failure.owner != "library" and not (error.failure.is_wrapper or error.failure.type in _SHUTTING_DOWN):
            parts.append(f"an exception was lost in another thread or process ({error.failure.summary})")
    standing = {each.steps[-1] for each in facts.path.stumbles if each.how == "accident"}
    for error in (each for each in run.errors if each.fate == "caught" and standing.intersection(each.failure.steps)):
        is_shown = error.failure.signature in {each.signature for each in arm.survived}
        is_hidden = error.failure.owner == "vllm" and error.is_broad and not error.is_refusal
        if (is_shown or is_hidden) and facts.question.symptom is None and not lost_contact(error.failure):
            parts.append(f"it caught {error.failure.summary}, and went on; {_NAME_IT}")
    symptom = facts.question.symptom
    if isinstance(symptom, str) and symptom != TIMEOUT:
        near = re.search(re.escape(symptom), facts.log, re.I) or re.search(symptom, facts.log, re.I | re.M)
        parts += [f"the output has {near[0][:100]!r}, which the expression in --symptom just misses"] if near else []
    if facts.question.has_replies and not run.has(events.ReplyGiven):
        refused = [f" ({told(each)})" for each in facts.exchanges if each.status >= 400]
        parts.append("".join(["no request got as far as the dictated reply", *refused[:1]]))
    if not can_fail:  # nothing says that these were right
        parts += [_CUT_SHORT] if events.ReplyGiven("cut short") in run.all(events.ReplyGiven) else []
        parts += [told(each) for each in facts.exchanges if each.status >= 400][:1]
    return list(dict.fromkeys(parts))


def _warning(facts: Facts, arm: ArmRecord) -> str:
    if untraced := facts.run.first(events.TraceFailed):
        return f"it could not be traced ({untraced.detail})"
    warnings = [f"it is confined, and was refused {', '.join(arm.refused)}"] if arm.refused else []
    warnings += [told(each) for each in facts.exchanges if each.status >= 500]
    warnings += [_CUT_SHORT] if events.ReplyGiven("cut short") in facts.run.all(events.ReplyGiven) else []
    if arm.survived and facts.question.symptom is None:
        warnings.append(f"it exited 0 but met an exception ({arm.survived[0].summary}); {_NAME_IT}")
    return next(iter(warnings), "") if arm.cause == "passed" else ""


def settle(arms: Sequence[ArmRecord], timeout: float) -> None:
    """Give each arm its outcome. A later arm can change an earlier one's, as when a fix cures a hang."""
    for arm in arms:
        arm.outcome = _outcome(arm, arms, timeout)


def may_be_the_symptom(arm: ArmRecord) -> bool:
    """Whether a fixed arm has anything to cure."""
    return arm.outcome == "symptom" or (KINDS[arm.cause] is Kind.UNPROVEN and arm.named is None and arm.called)


def _outcome(arm: ArmRecord, arms: Sequence[ArmRecord], timeout: float) -> Outcome:
    kind = KINDS[arm.cause]
    if kind is Kind.HEALTHY:
        return "healthy"
    if kind is Kind.NOT_VLLMS:
        return "could-not-run"
    if arm.named:
        return "symptom"
    if arm.refusals and arm.role == "fixed" and arm.cause == "value-refused":
        return "other-failure"
    on_stock = arm.role == "stock"
    if kind is Kind.VLLMS:
        as_stock = any(other.role == "stock" and other.signature == arm.signature for other in arms)
        return "symptom" if arm.named is None and as_stock else "other-failure"
    healthy = [other for other in arms if other.cause == "passed" and other.code == arm.code]
    if arm.cause == "hang":
        # Only a healthy run of the same code shows how long it should take.
        if not (arm.called and any(other.seconds < timeout / 2 for other in healthy)):
            return "could-not-run"
        return "symptom" if on_stock and arm.named is None else "other-failure"
    cured = any(other.role == "fixed" and other.inputs == arm.inputs for other in healthy)
    return "symptom" if on_stock and arm.named is None and arm.called and cured else "could-not-run"
