"""Gives a set of arms its verdict. Pure: no files, no processes. docs/verdicts.md has the table."""

from collections.abc import Sequence

from .result import ArmRecord, Verdict


def decide(arms: Sequence[ArmRecord], fix_in_play: bool, needs_control: bool = True) -> tuple[Verdict, str]:
    """The verdict, and one sentence that gives the reason."""
    controls, stock, fixed = ([arm for arm in arms if arm.role == role] for role in ("control", "stock", "fixed"))
    if split := _disagreement(arms):
        return "inconclusive", split
    for arm in controls:
        if arm.outcome != "healthy":
            return "inconclusive", f"The control {arm.label!r} is not healthy: {arm.detail}"
    if not stock:
        return "inconclusive", "No stock arm ran."
    if needs_control and not controls:
        return "inconclusive", "No control ran, so nothing shows that the set-up works."
    failing = [arm for arm in stock if arm.outcome == "symptom"]
    if not failing:
        return _without_symptom(stock, needs_control)
    if not fix_in_play:
        return "reproduced", f"Stock shows the symptom: {failing[0].detail}"
    return _with_fix(failing, fixed)


def exit_status(verdict: Verdict, own_fix: bool) -> int:
    """`own_fix`: the user gave a fix to try, so a healthy stock is not what they came to show."""
    if verdict == "inconclusive":
        return 125
    return 0 if verdict == "fix-confirmed" or (verdict == "not-reproduced" and not own_fix) else 1


def _disagreement(arms: Sequence[ArmRecord]) -> str | None:
    for arm in arms:
        outcomes = [other.outcome for other in arms if (other.role, other.inputs) == (arm.role, arm.inputs)]
        if len(set(outcomes)) > 1:
            counts = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in sorted(set(outcomes)))
            return f"Repeats of the {arm.role} arm disagree: {counts}."
    return None


def _without_symptom(stock: list[ArmRecord], needs_precondition: bool) -> tuple[Verdict, str]:
    for arm in stock:
        if arm.outcome != "healthy":
            what = "could not run" if arm.outcome == "could-not-run" else "failed, but not with the symptom"
            return "inconclusive", f"The stock arm {arm.label!r} {what}: {arm.detail}"
    for arm in stock:
        if needs_precondition and not arm.preconditions:
            return (
                "inconclusive",
                f"The stock arm {arm.label!r} is healthy, but never said that it reached the trigger.",
            )
        for claim, held in arm.preconditions.items():
            if not held:
                return "inconclusive", f"The stock arm {arm.label!r} is healthy, but it was not seen that {claim}."
    seen = next((f", and it was seen that {claim}" for arm in stock for claim in arm.preconditions), "")
    return "not-reproduced", f"Stock is healthy{seen}."


def _with_fix(failing: list[ArmRecord], fixed: list[ArmRecord]) -> tuple[Verdict, str]:
    for arm in fixed:
        if arm.outcome in ("symptom", "other-failure"):
            what = "still shows the symptom" if arm.outcome == "symptom" else "fails in another way"
            return "fix-failed", f"With the fix, {arm.label!r} {what}: {arm.detail}"
    for arm in fixed:
        if arm.outcome != "healthy":
            return "inconclusive", f"The fixed arm {arm.label!r} could not run: {arm.detail}"
    for arm in failing:
        if all(other.inputs != arm.inputs for other in fixed):
            return "inconclusive", f"No fixed arm ran the same scenario and inputs as the stock arm {arm.label!r}."
    return "fix-confirmed", f"Stock shows the symptom ({failing[0].detail}). With the fix, the same run is healthy."
