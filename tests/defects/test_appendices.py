"""The tables of rival fixes and sweeps, against the values that they should have."""

import nbformat
import pytest

from vllm_workbook.catalogue.entries import defects


@pytest.fixture(params=["stored", pytest.param("run again", marks=[pytest.mark.build, pytest.mark.full])])
def tables_of(request, full):
    """Gives the rows of the appendix's table with a caption, without the header."""

    def rows(defect, caption):
        path = defects()[defect].appendix if request.param == "stored" else full(defect) / "notebook.ipynb"
        cells = nbformat.read(path, as_version=4).cells
        texts = [out.data.get("text/plain", "") for cell in cells for out in cell.get("outputs", []) if "data" in out]
        [text] = [text for text in texts if text.startswith(caption)]
        return [[cell.strip() for cell in line.split("|")] for line in text.splitlines()[2:]]

    return rows


def test_priority_rivals(tables_of):
    stock, *fixes = tables_of("priority-preemption", "Each fix on each workload")
    assert stock[:3] == ["stock", "ValueError in append_row", "wrong answer"]
    # Whether one overwritten slot changes a token depends on the weights, which are trained on this machine.
    assert set(stock[3:]) <= {
        "wrong answer",
        "right, but it breaks the rule that a preempted request is not also scheduled",
    }
    assert fixes == [
        ["first draft", *["KeyError in schedule"] * 4],
        ["as merged", "right", "right", "right", "right, but a running request is skipped"],
        ["our fix", *["right"] * 4],
    ]


def test_the_search_shrinks_each_fault_and_finds_none_in_the_complete_fix(tables_of):
    faults, workloads = tables_of("priority-preemption", "What a seeded search finds")
    assert faults[1:] == [
        "it breaks the rule that a preempted request is not also scheduled",
        "KeyError",
        "a running request is skipped",
        "none",
    ]
    # It takes a victim and its evictor, and a third request to be skipped.
    assert [workload.count("(") for workload in workloads[1:4]] == [2, 2, 3]
    assert workloads[4] == "none in 4000 tried"


def test_pool_rivals(tables_of):
    assert tables_of("pool-minimum", "Each fix at its smallest pool") == [
        ["smallest pool", "69", "70", "69", "69", "69"],
        ["(1007, 1)", *["1 token"] * 5],
        ["(1008, 1)", "1 token", "1 token", "wrongly refused", "1 token", "1 token"],
        ["(1009, 1)", "stuck", "1 token", "refused", "refused", "refused"],
        ["(1000, 8)", *["8 tokens"] * 5],
        ["(1000, 9)", "9 tokens", "9 tokens", "wrongly cut to 8", "9 tokens", "9 tokens"],
        ["(1000, 24)", "stuck", "24 tokens", "8 tokens", "9 tokens", "refused"],
        ["(1000, 24), stops at once", *["1 token"] * 4, "wrongly refused"],
        ["max_model_len=-1 with 69 blocks picks", "1024", "1008", "1024", "1024", "1024"],
        ["and its longest prompt gets", "stuck", "1 token", "refused", "refused", "refused"],
    ]


def test_the_gap_table(tables_of):
    rows = tables_of("pool-minimum", "Upstream's gap table")
    assert len(rows) == 14
    for block, length, speculative, need, _, pool, servable, longest, one_more, marks in rows:
        assert (pool, one_more) == (need, "closes the gap")
        assert int(longest) == (int(length) - 1) // int(block) * int(block)
        assert marks == ("" if speculative == "3" else "pool, servable" if servable == length else "pool")


def test_the_stall_on_a_server(tables_of):
    assert tables_of("pool-minimum", "Stock, as a client")[:6] == [
        ["full prompt", "no answer", "answered"],
        ["small, behind it", "no answer", "answered"],
        ["/health", "200", "200"],
        ["num_requests_running", "0.0", "0.0"],
        ["num_requests_waiting", "2.0", "0.0"],
        ["kv_cache_usage_perc", "0.0", "0.0"],
    ]


def test_no_prompt_stalls_on_a_partial_hit_once_fixed(tables_of):
    assert tables_of("pool-partial-hit-stall", "Prompt lengths")[1] == ["stalls", *["229 to 255", "none"] * 2]


def test_a_growing_conversation_stalls_a_model_that_serves_a_repeated_prompt(tables_of):
    assert tables_of("pool-partial-hit-stall", "Two turns") == [
        ["255 tokens, then 255", "finishes", "finishes"],
        ["220 tokens, then 255", "stalls", "finishes"],
    ]


def test_the_real_engine_stalls_with_a_draft_model(tables_of):
    assert tables_of("pool-partial-hit-stall", "A 45-token prompt") == [["stock", "no progress", "right"]]


def test_exactly_the_splits_with_an_empty_group_fail(tables_of):
    failure = "StopIteration in allocate_kv_cache"
    assert tables_of("pp-hybrid-kv", "The tiny model") == [
        ["[1, 3]", failure, "right"],
        ["[2, 2]", "right", "right"],
        ["[3, 1]", failure, "right"],
    ]
    assert tables_of("pp-hybrid-kv", "The reported model") == [
        ["no group is empty", "none", "4 to 44", "none"],
        ["a group is empty", "1 to 47", "1 to 3, 45 to 47", "1 to 47"],
        ["StopIteration", "1 to 47", "1 to 3, 45 to 47", "none"],
    ]
