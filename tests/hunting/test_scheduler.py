"""The search's own parts. The ledger runs under vLLM's real scheduler."""

from random import Random

import pytest

from tests.support import build_of, edit, slowly, workbook
from vllm_workbook.builds.sources import find
from vllm_workbook.hunting.causes import fixes_for
from vllm_workbook.hunting.rounds import in_build, play_round
from vllm_workbook.inside.hunt.jobs import attempt
from vllm_workbook.inside.hunt.shrinking import shrink
from vllm_workbook.inside.hunt.target import Round
from vllm_workbook.inside.targets import targets
from vllm_workbook.inside.targets.scheduler.drawing import SETTINGS, draw_engine, draw_requests, vary
from vllm_workbook.inside.targets.scheduler.models import MODELS
from vllm_workbook.inside.targets.scheduler.workloads import ROOMY, Request, Reset, Workload, turns_of
from vllm_workbook.results.hunt import Hunt


def drawn(seed):
    rng = Random(seed)
    return vary(rng, draw_requests(rng, draw_engine(rng, list(MODELS), SETTINGS)))


def test_a_seed_gives_one_workload_and_every_turn_fits_the_model():
    for seed in range(300):
        workload = drawn(seed)
        assert workload == drawn(seed)
        limit = workload.setting("max_model_len")
        for request in workload.requests:
            turns, _ = turns_of(request, limit, lambda prompt, count, _: list(range(1, count + 1)))
            assert len(turns[0].sent) == request.length
            assert all(turn.right and len(turn.context + turn.right) <= limit for turn in turns)


def test_shrinking_leaves_only_what_the_fault_needs():
    def fails(workload):
        return "async_scheduling" in workload.settings and any(each.length > 20 for each in workload.requests)

    for workload in [each for each in map(drawn, range(40)) if fails(each)]:
        small = shrink(workload, fails, targets()["scheduler"].smaller)
        assert small == Workload("full", {"async_scheduling": True}, ROOMY, (Request(0, 0, 21, 1),))


def workload(model, settings, spare, *requests, resets=()):
    return Workload(model, settings, spare, requests, resets)


SESSION = Request(0, 0, 1, 2, stops_at=1, further_turns=1)
SHARERS = Request(0, 1, 9, 1), Request(1, 1, 25, 1)
TWO_BLOCKS = {"max_num_batched_tokens": 32}
LONG = {"max_model_len": 128, "max_num_batched_tokens": 50}
# Each kind of fault on 0.35.0, with a healthy neighbour.
PAIRS = [
    (
        "wrong state",
        workload("hybrid", TWO_BLOCKS | {"drafts": 1}, ROOMY, Request(0, 0, 66, 1)),
        workload("hybrid", TWO_BLOCKS | {"drafts": 2}, ROOMY, Request(0, 0, 66, 1)),
    ),
    (
        "wrong state",
        workload("hybrid", {"async_scheduling": True}, ROOMY, SESSION),
        workload("full", {"async_scheduling": True}, ROOMY, SESSION),
    ),
    (
        "wrong slot",
        workload("hybrid", {"prefix_match_unit": 8}, ROOMY, *SHARERS, Request(1, 1, 17, 1)),
        workload("hybrid", {"prefix_match_unit": 8}, ROOMY, *SHARERS, Request(5, 1, 17, 1)),
    ),
    (
        "livelock",
        workload("hybrid", LONG | {"async_scheduling": True}, 0, Request(0, 0, 113, 1, skips_cache=1)),
        workload("hybrid", LONG, 0, Request(0, 0, 113, 1, skips_cache=1)),
    ),
    (
        "stall",
        workload("hybrid", {"prefix_match_unit": 4}, 0, Request(0, 4, 5, 1), Request(0, 4, 65, 1)),
        workload("hybrid", {"prefix_match_unit": 4}, 2, Request(0, 4, 5, 1), Request(0, 4, 65, 1)),
    ),
    (
        "RuntimeError in reset_prefix_cache",
        workload("full", {}, ROOMY, Request(0, 0, 1, 1, further_turns=1), resets=(Reset(1, 1),)),
        workload("full", {}, ROOMY, Request(0, 0, 1, 5), resets=(Reset(1, 1),)),
    ),
]


@pytest.mark.build
def test_the_ledger_tells_each_fault_from_its_healthy_neighbour():
    cases = [(kind, each, {}) for kind, *pair in PAIRS for each in pair]
    assert in_build(build_of("0.35.0"), attempt, "scheduler", cases) == [
        found for kind, *_ in PAIRS for found in (kind, None)
    ]


@pytest.mark.build
@pytest.mark.parametrize("release", [*slowly("0.28.0", "0.30.0"), "0.36.0"])
def test_a_round_runs_the_scheduler_and_the_ledger_can_follow_it(release):
    haul = play_round(find(release), None, Round("scheduler", "test", 200, 600), [], trust=True)
    assert haul.cases > 100 and haul.faults < haul.cases / 4
    assert haul.gaps.failures == {} and bool(haul.gaps.limits) == (release != "0.36.0")
    assert any("hybrid" in name for name in haul.tried)
    ran = {ran for file, _, ran in haul.lines if file == "vllm/v1/core/sched/scheduler.py"}
    assert ran == {True, False}


@pytest.mark.build
@pytest.mark.full
def test_the_newest_release_has_mended_two_of_those_and_kept_the_others():
    found = in_build(build_of("0.36.0"), attempt, "scheduler", [(kind, faulty, {}) for kind, faulty, _ in PAIRS])
    assert found == [None if number in (0, 2) else kind for number, (kind, *_) in enumerate(PAIRS)]


@pytest.mark.build
def test_what_the_ledger_cannot_follow_is_no_finding(tmp_path):
    core = build_of("0.36.0").package / "v1/engine/core.py"
    line = "        mamba_block_size = resolve_mamba_block_size(vllm_config, layer_configs)\n"
    asks_more = "        if vllm_config.model_config.is_hybrid:\n            self.model_executor.describe_states()\n"
    (tmp_path / "a.diff").write_text(edit(core, line, line + asks_more))
    done = workbook("hunt", "--vllm", "0.36.0+a.diff", "--seconds", 0.1, "--jobs", 1, cwd=tmp_path)
    found = Hunt.load(tmp_path / "out")
    assert (done.returncode, found.findings, found.not_searched[0].count("hybrid")) == (125, [], 3), done.stdout
    assert "describe_states" in done.stdout and not any("hybrid" in name for name in found.tried)


@pytest.mark.build
def test_only_fixes_that_apply_and_touch_the_search_are_tried():
    fixes = dict(fixes_for(build_of("0.35.0"), targets()["scheduler"]))
    assert "priority-poisons-cache" in fixes
    assert not {"pool-minimum", "serve-config-dropped"} & fixes.keys()


TIER = {"connector": "OffloadingConnector"}
LAZY = {"connector": "SimpleCPUOffloadConnector", "cpu_bytes_to_use": 2**16, "lazy_offload": True, "lag": 3}


@pytest.mark.build
def test_a_fault_is_the_connectors_only_if_the_workload_is_healthy_without_it():
    zeroed = TIER | {"long_prefill_token_threshold": 48}
    pair = Request(0, 0, 65, 1), Request(0, 0, 33, 1)
    cases = [
        ("wrong state", workload("hybrid", zeroed, 1, *pair)),
        (None, workload("hybrid", zeroed | {"lag": 3, "failing_loads": 1}, ROOMY, *pair)),
        ("never idle", workload("full", LAZY, 3, Request(0, 3, 35, 14), Request(0, 3, 18, 15))),
        (None, PAIRS[0][1]._replace(settings=PAIRS[0][1].settings | TIER)),
    ]
    found = in_build(build_of("0.35.0"), attempt, "connectors", [("", each, {}) for _, each in cases])
    assert found == [kind for kind, _ in cases]
