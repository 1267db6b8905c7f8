"""Traces of real engines. The notebooks' own arms are checked in their stored outputs and in test_full_depth."""

import pytest

from tests.support import result_in, workbook
from vllm_workbook import Case, Engine, WrongAnswer, invariants, read_trace, request
from vllm_workbook.errors import InputError

pytestmark = pytest.mark.build


def step_through(engine_args, requests):
    from vllm_workbook.inside import drive, start_weightless

    return drive(start_weightless(engine_args), requests)


def case_on(release):
    case = Case("own", title="Traces", symptom=WrongAnswer(), vllm=release, device="cpu", trace=True)
    model = case.models.with_adapters("tiny", [], words=["Meow", "Woof"])[0]
    return case, Engine(model=model, skip_tokenizer_init=True, max_model_len=4096, block_size=case.block_size)


@pytest.mark.parametrize("release", ["0.11.0", "0.28.0", "0.30.0"])
def test_cache_hits_and_blocks(release):
    case, engine_args = case_on(release)
    block = case.block_size
    first = request("first", 2 * block + 1, 2)
    arm = case.explore(step_through, engine_args, [first, first | {"name": "again", "step": 1}])
    columns = ["step", "request", "scheduled", "computed", "cache_hits", "blocks", "writes"]
    assert arm.trace[columns].values.tolist()[:3] == [
        [0, "first", 2 * block + 1, 2 * block + 1, 0, (1, 2, 3), (1, 2, 3)],
        [1, "first", 1, 2 * block + 2, 0, (1, 2, 3), (3,)],
        [1, "again", 1, 2 * block + 1, 2 * block, (1, 2, 4), (4,)],
    ]
    assert list(arm.trace.pool_blocks - arm.trace.free_blocks)[:2] == [4, 5]
    assert not invariants(arm)


@pytest.mark.parametrize(
    "workload", [lambda n: [request("r", 8, n)], lambda n: [request(f"{i}", 8, 1) for i in range(n)]]
)
@pytest.mark.full
def test_size_grows_with_the_steps_for_a_long_request_and_for_a_long_queue(workload):
    case, engine_args = case_on("0.30.0")
    arms = [case.explore(step_through, engine_args | {"max_num_seqs": 1}, workload(n)) for n in (300, 3000)]
    few, many = (arm.log.with_suffix(".trace.jsonl").stat().st_size for arm in arms)
    assert 9 < many / few < 11


def test_a_fault_in_the_tracer_changes_no_outcome():
    def without_a_field(engine_args, requests):
        from vllm.v1.request import Request

        Request.arrival_time = property(lambda _: object(), lambda *_: None)  # only the tracer sorts by it
        return len(step_through(engine_args, requests))

    case, engine_args = case_on("0.30.0")
    arm = case.stock(without_a_field, engine_args, [request("a", 4, 2), request("b", 4, 2)], expect=2)
    assert arm.outcome == "healthy"
    with pytest.raises(InputError, match=r"could not be traced \(TypeError"):
        invariants(arm)
    with pytest.raises(InputError, match="without trace=True"):
        invariants(case.explore(step_through, engine_args, [request("a", 4, 2)], trace=False))


SCRIPT = """
import os, random, sys
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "1"
from vllm import LLM, SamplingParams

print("drew", random.random(), "and found", os.environ.get("LEFT_BEHIND"))
os.environ["LEFT_BEHIND"] = "1"
llm = LLM(sys.argv[1], max_model_len=64, async_scheduling=False)
llm.generate("Hello", SamplingParams(temperature=0, max_tokens=3))
"""


@pytest.mark.full
def test_check_traces_warm_repeats_of_an_engine_in_another_process(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = ["--vllm", "0.30.0", "--device", "cpu", "--trace", "--repeat", "3"]
    done = workbook("check", "script.py", *options, "--", case_on("0.30.0")[1]["model"], cwd=tmp_path)
    out = tmp_path / "out"
    result = result_in(out)
    assert result["verdict"] == "not-reproduced", done.stderr
    assert [(arm["warm"], len(read_trace(out / arm["trace"]))) for arm in result["arms"]] == [(True, 3)] * 3
    lines = {line for arm in result["arms"] for line in (out / arm["log"]).read_text().splitlines() if "drew" in line}
    assert [line.endswith("found None") for line in lines] == [True] * 3
    page = (out / "report.html").read_text()
    assert "Every invariant holds in all 3 steps" in page and "The block pool at step" in page


def test_a_trace_from_before_the_case_was_made_again_is_refused():
    case, engine_args = case_on("0.30.0")
    old = case.stock(step_through, engine_args, [request("a", 4, 2)], expect=None)
    case, _ = case_on("0.30.0")
    case.stock(step_through, engine_args, [request("b", 4, 2)], expect=None)
    with pytest.raises(InputError, match="Run the arm again"):
        invariants(old)
