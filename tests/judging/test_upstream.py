import pytest

from tests.judging.test_verdict import CONTROL, SYMPTOM, arm
from vllm_workbook.builds.upstream_tree import tidy_paths
from vllm_workbook.judging.upstream import Results, compare, weigh
from vllm_workbook.judging.verdict import decide
from vllm_workbook.results.result import Result, UpstreamRecord

A, B = "tests/a.py::a", "tests/b.py::b"


def compared(stock, fixed, **more):
    return compare(Results(**stock), Results(**fixed), UpstreamRecord(paths=["tests"], origin="", **more))


def verdict_with(found):
    gap = weigh([found])
    return "fix-confirmed" if gap is None else "fix-failed" if gap.condemns else "inconclusive"


@pytest.mark.parametrize(
    ("stock", "fixed", "verdict", "where"),
    [
        ({"passed": {A, B}}, {"passed": {B}, "failed": {A: ""}}, "fix-failed", "broken"),
        ({"passed": {A, B}}, {"passed": {B}, "misfit": {"tests/a.py": "ImportError"}}, "fix-failed", "broken"),
        ({"passed": {A, B}}, {"failed": {"tests": "its conftest.py raised"}}, "fix-failed", "broken"),
        ({"passed": {A, B}}, {"passed": {B}, "excused": {A: "skipped"}}, "inconclusive", "undecided"),
        ({"passed": {A, B}}, {"passed": {B}}, "inconclusive", "undecided"),
        ({"failed": {A: ""}}, {"passed": {A}}, "fix-confirmed", "mended"),
        ({"misfit": {"tests/a.py": "ImportError"}}, {"passed": {A}}, "fix-confirmed", "mended"),
        ({"passed": {B}, "failed": {A: ""}}, {"passed": {B}, "failed": {A: ""}}, "fix-confirmed", "failing"),
        ({"passed": {B}, "excused": {A: "no model"}}, {"passed": {A, B}}, "fix-confirmed", "could_not_run"),
        ({"excused": {A: "no model"}}, {"excused": {A: "no model"}}, "inconclusive", "could_not_run"),
        ({"failed": {A: ""}}, {"failed": {A: ""}}, "inconclusive", "failing"),
    ],
)
def test_each_pair_of_results_has_one_place_and_its_verdict(stock, fixed, verdict, where):
    found = compared(stock, fixed)
    lists = ("broken", "undecided", "mended", "failing", "could_not_run")
    assert [name for name in lists if any(test.startswith("tests/a.py") for test in getattr(found, name))] == [where]
    assert verdict_with(found) == verdict


def test_a_run_that_was_cut_short_confirms_nothing():
    found = compared({"passed": {A}}, {"passed": {A}}, cut_short="on stock, it hung")
    assert verdict_with(found) == "inconclusive"


def test_passing_tests_never_improve_a_verdict():
    mended = [compared({"failed": {A: ""}}, {"passed": {A}})]
    result = Result(defect="d", arms=[CONTROL, SYMPTOM, arm("fixed", "symptom")], upstream_tests=mended)
    assert decide(result, fix_in_play=True).verdict == "fix-failed"


@pytest.mark.parametrize("typed", ["tests/v1/a.py", "./tests/v1/a.py", "v1/a.py", "/tests/src/vllm/tests/v1/a.py"])
def test_a_path_may_start_anywhere(typed):
    assert tidy_paths([f"{typed}::test[../x]"]) == ["tests/v1/a.py::test[../x]"]
