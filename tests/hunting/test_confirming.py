"""Only the same fault on the real engine, with a healthy control, confirms a finding."""

from pathlib import Path

import pytest

from tests.hunting.examples import example, turn_example
from vllm_workbook.builds.sources import find
from vllm_workbook.hunting.confirming import Replay, judge_replay
from vllm_workbook.inside.targets.front_end.features import Turn
from vllm_workbook.inside.targets.scheduler.workloads import ROOMY, Request, Workload
from vllm_workbook.results.failures import Failure, Frame
from vllm_workbook.results.hunt import Finding
from vllm_workbook.results.result import ArmRecord, Result
from vllm_workbook.spec.spec import Spec


def check(message):
    return "own-check", Failure(type="AssertionError", message=message, frames=[])


def crash(function, file="vllm/v1/core/sched/scheduler.py"):
    frame = Frame(file=file, line=1, function=function, code="", owner="vllm")
    return "vllm-exception", Failure(type="KeyError", message="", frames=[frame])


def judged(found, verdict, how, device="cpu", breaks=False, log=None):
    cause, failure = how
    outcome = {"not-reproduced": "healthy", "inconclusive": "could-not-run"}.get(verdict, "symptom")
    arm = ArmRecord(
        role="stock",
        label="",
        outcome=outcome,
        detail="",
        cause=cause,
        failure=failure,
        device=device,
        log=log.name if log else "",
    )
    finding = Finding(kind=found.kind, on_stock=found.on_stock, folder="", sentence="", detail="")
    arms = [arm]
    if breaks:
        arms = [arm.model_copy(update={"outcome": "healthy"}), arm.model_copy(update={"role": "fixed"})]
    cause = cause if verdict == "inconclusive" else ""
    judge_replay(
        found, Result(defect="check", verdict=verdict, cause=cause, arms=arms), log.parent if log else Path(), finding
    )
    return finding


WRONG, WORKER = check("wrong answer: 'a' got 1"), "vllm/v1/worker/utils.py"


@pytest.mark.parametrize(
    ("kind", "verdict", "how", "confirmed"),
    [
        ("wrong slot", "reproduced", WRONG, True),
        ("wrong slot", "not-reproduced", ("passed", None), False),
        ("wrong slot", "inconclusive", ("declined", None), False),
        ("wrong slot", "reproduced", check("stall: no token"), False),
        ("wrong slot", "reproduced", crash("copy", WORKER), False),
        ("livelock", "reproduced", check("stall: no token"), True),
        ("stall", "reproduced", WRONG, False),
        ("KeyError in free", "reproduced", crash("free"), True),
        ("KeyError in free", "reproduced", crash("schedule"), False),
        ("KeyError in free", "reproduced", WRONG, False),
        ("bad order", "reproduced", crash("add_request", WORKER), True),
    ],
)
def test_what_confirms(kind, verdict, how, confirmed):
    assert judged(example(kind), verdict, how).confirmed == confirmed


def test_on_cuda_the_worker_may_raise_where_the_ledger_reads_a_wrong_slot():
    assert judged(example(), "reproduced", crash("copy", WORKER), device="cuda").confirmed


def test_a_wrong_answer_needs_a_control():
    assert not judged(example(control=None), "reproduced", WRONG).confirmed


@pytest.mark.parametrize(("verdict", "known"), [("fix-confirmed", "a"), ("fix-failed", None)])
def test_it_is_known_only_if_the_fix_cures_the_real_engine(verdict, known):
    finding = judged(example(cured_by="a"), verdict, WRONG)
    assert (finding.confirmed, finding.known) == (True, known)


@pytest.mark.parametrize("blamed", [True, False])
def test_the_patch_is_blamed_only_if_the_real_stock_is_healthy(blamed):
    finding = judged(example(on_stock=False), "fix-failed", WRONG, breaks=blamed)
    assert (finding.confirmed, finding.on_stock) == (blamed, not blamed)


@pytest.mark.parametrize(("got", "confirmed"), [("{'text': 'x'}", True), ("{'text': 'y'}", False)])
def test_a_server_must_give_the_very_answer_that_was_predicted(tmp_path, got, confirmed):
    (log := tmp_path / "log").write_text(f"AssertionError: the client got {got}, and should get more")
    found = turn_example(Turn("hermes", ("text",), 1), control=Turn("hermes", ("text",), 0))
    assert judged(found, "reproduced", check("the client got"), log=log).confirmed == confirmed


@pytest.mark.build
def test_the_real_engine_confirms_a_wrong_state(tmp_path):
    session = Request(0, 0, 1, 2, stops_at=1, further_turns=1)
    trigger = Workload("hybrid", {"async_scheduling": True}, ROOMY, (session,))
    found = example("wrong state", trigger, control=trigger._replace(requests=(session._replace(stops_at=0),)))
    finding = Replay(find("0.35.0"), None, Spec(device="cpu"), tmp_path).confirm([found], "found")
    assert (finding.confirmed, "transformers says" in finding.detail) == (True, True), finding.detail
    assert "The block pool at step" in (tmp_path / "found/report.html").read_text()
