import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_workbook.results.result import ArmRecord
from vllm_workbook.judging.verdict import decide, exit_status

OUTCOMES = ["healthy", "symptom", "other-failure", "could-not-run"]
SEEN = {"the trigger was reached": True}


def arm(role, outcome, inputs="a", preconditions=SEEN):
    return ArmRecord(role=role, label=inputs, outcome=outcome, detail="d", inputs=inputs, preconditions=preconditions)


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
    assert reason in why


ARMS = st.builds(
    arm,
    st.sampled_from(["control", "stock", "fixed"]),
    st.sampled_from(["healthy"] * 3 + OUTCOMES),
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
