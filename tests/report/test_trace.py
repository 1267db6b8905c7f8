"""Reading traces, and each invariant against a trace that breaks it and a near miss that does not."""

import json

import pytest

from tests.support import ROOT
from vllm_workbook import first_difference, invariants, plots, read_trace
from vllm_workbook.errors import InputError


def req(name="a", **fields):
    usual = {"state": "running", "scheduled": 1, "computed": 1, "cache_hits": 0, "adapter": 0, "granted": True}
    usual |= {"preempted": False, "preemptions": 0, "writes": [], "gained": [], "lost": []}
    return {"request": name, "arrival": ord(name[0]) - ord("a")} | usual | fields


def step(*requests, **fields):
    usual = {"engine": "1/0", "free_blocks": 3, "pool_blocks": 6, "token_budget": 8, "unfinished": len(requests)}
    return usual | {"requests": requests} | fields


@pytest.fixture
def trace(tmp_path):
    def written(*entries, tail=""):
        (tmp_path / "trace").write_text("".join(json.dumps(entry) + "\n" for entry in entries) + tail)
        return read_trace(tmp_path / "trace")

    return written


IDLE = step(req(state="preempted", scheduled=0, computed=0))
CIRCLE = [step(req(state="preempted", scheduled=0, computed=0, preempted=True)), step(req(computed=5))]
TWO_ADAPTERS = step(req(adapter=3), req("b", adapter=4))


@pytest.mark.parametrize(
    ("entries", "found"),
    [
        ([step(req()), step(req(state="preempted", computed=2))], [(1, "a preempted request is not also scheduled")]),
        ([step(req()), step(req(state="preempted", scheduled=0))], []),
        ([step(req(writes=[2]), req("b", writes=[1, 2]))], [(0, "a block has one writer")]),
        ([step(req(writes=[2], gained=[1, 2]), req("b", writes=[3], gained=[1, 3]))], []),
        ([step(req(scheduled=4), req("b", scheduled=5))], [(0, "the token budget holds")]),
        ([step(req(scheduled=4), req("b", scheduled=4))], []),
        ([step(req()), *[IDLE] * 50], [(1, "waiting work makes progress")]),
        ([step(req()), *[IDLE] * 49, step(req(computed=2))], []),
        ([step(req(computed=9)), *CIRCLE * 3], [(1, "waiting work makes progress")]),
        ([step(req(computed=900)), CIRCLE[0], *(step(req(computed=n)) for n in range(1, 902))], []),
        ([step(req(state="waiting_for_remote_kvs", scheduled=0, computed=0))] * 99, []),
        ([step(req()), *[IDLE, step(req(computed=2), engine="2/0")] * 50], [(1, "waiting work makes progress")]),
        ([TWO_ADAPTERS, {"used": [3, 4], "active": [3]}], [(0, "every adapter in the batch is active")]),
        ([TWO_ADAPTERS, {"used": [3, 4], "active": [3, 4, 5]}], []),
        # A dummy batch at start-up, and a worker that is a step behind.
        ([{"used": [1], "active": []}, step(req(adapter=3)), TWO_ADAPTERS, {"used": [3], "active": [3]}], []),
    ],
)
def test_invariants(trace, entries, found):
    assert [(each.step, each.invariant) for each in invariants(trace(*entries))] == found


def test_blocks_are_put_together_from_their_changes_and_a_cut_line_is_left_out(trace):
    frame = trace(step(req(gained=[4, 2])), step(req()), step(req(gained=[1], lost=[4])), tail='{"engine":')
    assert list(frame.blocks) == [(4, 2), (4, 2), (2, 1)]
    assert list(frame.step) == [0, 1, 2]


def test_the_first_difference(trace):
    start = [step(req()), step(req(computed=2))]
    stock = trace(*start, step(req(computed=3), req("b")))
    renamed_in_a_larger_pool = [step(req("another", computed=n), free_blocks=4, pool_blocks=7) for n in (1, 2)]
    assert not first_difference(trace(*start), trace(*renamed_in_a_larger_pool))
    parting = first_difference(stock, trace(*start, step(req(computed=3, scheduled=0))))
    assert (parting.step, parting.changes) == (2, [("'a': scheduled", 1, 0), ("'b': state", "running", "absent")])
    assert first_difference(stock, trace(*start)).changes == [("the run", "goes on", "has ended")]
    assert "no two traces" in first_difference(stock, trace()).card().text


def test_the_pool_opens_at_the_broken_step_and_escapes_names(trace):
    frame = trace(step(req("a<b>", gained=[1])), step(req("a<b>", state="preempted", computed=2, lost=[1], writes=[1])))
    still = plots.pool(frame).picture(plots.pool(frame).start)
    assert still.text.startswith("The block pool at step 1") and "a&lt;b&gt;" in still.html and "a<b>" not in still.html
    assert plots.timeline(frame).title.startswith("At step 1")
    assert (plots.pool(frame, step=-1).start, plots.pool(frame, step=-2).start) == (1, 0)


def test_bad_input_is_named(trace, tmp_path):
    with pytest.raises(InputError, match="no step 7"):
        plots.pool(trace(step(req())), step=7)
    with pytest.raises(InputError, match="whole trace"):
        invariants(trace(step(req()))[["step"]])
    with pytest.raises(InputError, match="not a trace"):
        trace({"verdict": "reproduced"}, tail="x\n")
    with pytest.raises(InputError, match="No such file"):
        read_trace(tmp_path / "missing")


def test_a_stored_format_1_trace_opens_whole():
    trace = read_trace(ROOT / "tests/data/format-1/stock.trace.jsonl")
    assert set(trace.request) == {"low", "high"} and trace.drop(columns="active_adapters").notna().all(axis=None)
    assert [(each.step, each.invariant) for each in invariants(trace)] == [
        (2, "a preempted request is not also scheduled")
    ]


def test_captions_say_what_happened(trace):
    one_broken = trace(step(req()), step(req(state="preempted", computed=2)), step(req(computed=3)))
    assert invariants(one_broken).card().text.startswith("An invariant breaks at 1 of 3 steps")
    assert invariants(trace(step(req()))).card().text == "Every invariant holds in the only step."
    paused = trace(step(req()), step(req(scheduled=0)), step(req(computed=2)))
    assert plots.timeline(paused, paused).title == "Each request runs at the same steps on stock and with the patch"
    busy = trace(step(req()), step(req()), step(req(computed=2)))
    assert plots.timeline(paused, busy).title == "At step 1, 'a' idles on stock, and runs with the patch"
