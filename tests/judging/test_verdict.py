import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_workbook.judging.chance import fisher
from vllm_workbook.judging.verdict import decide as decide_on
from vllm_workbook.judging.verdict import exit_status
from vllm_workbook.results.result import ArmRecord, ChangedLine, Changes, Result

OUTCOMES = {"healthy": "passed", "symptom": "wrong-answer", "other-failure": "crash", "could-not-run": "machine"}
SEEN = {"the trigger was reached": True}
CHANGES = Changes(lines=[ChangedLine(file="vllm/a.py", number=1, sign="+", text="a = 1", statement=1)])


def arm(role, outcome, inputs="a", preconditions=SEEN, **more):
    facts = {"cause": OUTCOMES[outcome], "called": True, "lines": {"vllm/a.py": [1]} if role == "fixed" else {}}
    inputs = inputs if role != "control" else f"control {inputs}"
    facts |= {"label": inputs.removeprefix("control "), "inputs": inputs, "job": inputs, "preconditions": preconditions}
    return ArmRecord(role=role, outcome=outcome, detail="d", **facts | more)


def decide(arms, fix_in_play, **rechecked):
    """Each run that the judge asks for goes as it did before, unless `rechecked` gives its purpose an outcome."""
    result = Result(defect="d", arms=arms, changes=CHANGES)
    while recheck := (decision := decide_on(result, fix_in_play)).recheck:
        outcome = rechecked.get(recheck.purpose, recheck.of.outcome)
        role = "fixed" if recheck.purpose == "control" else "stock"
        changed = {"role": role, "purpose": recheck.purpose, "outcome": outcome, "cause": OUTCOMES[outcome]}
        result.rechecks.append(recheck.of.model_copy(update=changed))
    return decision.verdict, decision.reason


CONTROL, SYMPTOM, FIXED = arm("control", "healthy"), arm("stock", "symptom"), arm("fixed", "healthy")


@pytest.mark.parametrize(
    ("arms", "fix", "verdict"),
    [
        ([CONTROL, SYMPTOM, FIXED], True, "fix-confirmed"),
        ([CONTROL, SYMPTOM, arm("stock", "healthy", "b"), FIXED], True, "fix-confirmed"),
        ([CONTROL, SYMPTOM, arm("fixed", "symptom")], True, "fix-failed"),
        ([CONTROL, SYMPTOM, arm("fixed", "other-failure")], True, "fix-failed"),
        ([CONTROL, SYMPTOM, FIXED, arm("fixed", "other-failure", "b")], True, "fix-failed"),
        ([CONTROL, SYMPTOM, arm("fixed", "could-not-run"), arm("fixed", "symptom", "b")], True, "fix-failed"),
        ([CONTROL, SYMPTOM], False, "reproduced"),
        ([CONTROL, arm("stock", "healthy")], True, "not-reproduced"),
        ([CONTROL, arm("stock", "healthy")], False, "not-reproduced"),
    ],
)
def test_definite_verdicts(arms, fix, verdict):
    assert decide(arms, fix)[0] == verdict


@pytest.mark.parametrize(
    ("arms", "reason"),
    [
        ([], "No stock arm"),
        ([SYMPTOM, FIXED], "No control"),
        ([CONTROL, arm("control", "symptom", "b"), SYMPTOM, FIXED], "control 'b' is not healthy"),
        ([CONTROL, arm("stock", "other-failure")], "not with the symptom"),
        ([CONTROL, arm("stock", "healthy"), arm("stock", "could-not-run", "b")], "could not run"),
        ([CONTROL, arm("stock", "healthy", preconditions={})], "never said"),
        ([CONTROL, arm("stock", "healthy", preconditions=SEEN | {"it rained": False})], "not seen that it rained"),
        ([CONTROL, arm("stock", "healthy", called=False)], "never called vLLM"),
        ([CONTROL, SYMPTOM, arm("fixed", "healthy", lines={})], "without running any line"),
        ([CONTROL, SYMPTOM, arm("fixed", "symptom", "b", job="a")], "expected to give different things"),
        ([CONTROL, arm("stock", "healthy", job=CONTROL.job)], "same inputs as a control"),
        ([CONTROL, SYMPTOM], "No fixed arm"),
        ([CONTROL, SYMPTOM, arm("fixed", "healthy", "other inputs")], "No fixed arm ran the same"),
        ([CONTROL, SYMPTOM, arm("stock", "symptom", "b"), FIXED], "No fixed arm ran the same"),
        ([CONTROL, SYMPTOM, arm("fixed", "could-not-run")], "could not run"),
        ([CONTROL, SYMPTOM, arm("stock", "healthy"), FIXED], "1 healthy, 1 symptom"),
    ],
)
def test_everything_else_is_inconclusive(arms, reason):
    verdict, why = decide(arms, fix_in_play=True)
    assert verdict == "inconclusive"
    assert reason in why and " Next: " in why


@pytest.mark.parametrize(
    ("rechecked", "verdict", "words"),
    [
        ({"control": "other-failure"}, "fix-failed", "breaks the control"),
        ({"control": "could-not-run"}, "inconclusive", "could not run"),
        ({"reversal": "healthy"}, "inconclusive", "ran again and was healthy"),
        ({"reversal": "other-failure"}, "inconclusive", "ended in another way"),
    ],
)
def test_good_arms_are_not_enough(rechecked, verdict, words):
    found, why = decide([CONTROL, SYMPTOM, FIXED], True, **rechecked)
    assert (found, words in why) == (verdict, True)


@pytest.mark.parametrize(("counts", "p"), [((5, 5, 5), 2 / 252), ((7, 20, 20), 0.008316), ((1, 2, 1), 1)])
def test_fishers_exact_test(counts, p):
    assert fisher(*counts) == pytest.approx(p, rel=1e-3)


ARMS = st.builds(
    arm,
    st.sampled_from(["control", "stock", "fixed"]),
    st.sampled_from(["healthy"] * 3 + list(OUTCOMES)),
    st.sampled_from("ab"),
    st.sampled_from([SEEN, {}, {"claim": False}]),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(ARMS, max_size=3), st.sampled_from([[CONTROL, SYMPTOM, FIXED], [CONTROL, arm("stock", "healthy")]]))
def test_no_further_arm_with_bad_news_is_overlooked(more, sound):
    arms = sound + more
    verdict = decide(arms, fix_in_play=True)[0]
    assert verdict == decide(arms[::-1], fix_in_play=True)[0]
    if verdict == "fix-confirmed":
        assert all(a.outcome == "healthy" for a in arms if a.role != "stock")
    if verdict == "not-reproduced":
        assert all(a.outcome == "healthy" for a in arms if a.role != "fixed")
        assert all(a.preconditions == SEEN for a in arms if a.role == "stock")


@pytest.mark.parametrize(
    ("verdict", "plain", "with_own_fix"),
    [
        ("fix-confirmed", 0, 0),
        ("not-reproduced", 0, 1),
        ("reproduced", 1, 1),
        ("fix-failed", 1, 1),
        ("inconclusive", 125, 125),
    ],
)
def test_exit_status(verdict, plain, with_own_fix):
    assert (exit_status(verdict, own_fix=False), exit_status(verdict, own_fix=True)) == (plain, with_own_fix)
