"""`make test-full`: the tables of rival fixes and sweeps, against the values that they should have."""

import functools

import nbformat
import pytest

from tests.support import result_in, workbook
from vllm_workbook import invariants, read_trace
from vllm_workbook.catalogue.entries import defects

pytestmark = [pytest.mark.build, pytest.mark.full]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    @functools.cache
    def folder_of(defect):
        folder = tmp_path_factory.mktemp("full")
        workbook("run", defect, "-p", "depth", "full", cwd=folder)
        return folder / "out" / defect

    return folder_of


def table(folder, caption):
    """The rows of the notebook's table with this caption, without the header."""
    cells = nbformat.read(folder / "notebook.ipynb", as_version=4).cells
    texts = [output.data["text/plain"] for cell in cells for output in cell.get("outputs", []) if "data" in output]
    [text] = [text for text in texts if text.startswith(caption)]
    return [[cell.strip() for cell in line.split("|")] for line in text.splitlines()[2:]]


@pytest.mark.parametrize("defect", defects())
def test_the_verdict_holds_at_full_depth(full, defect):
    assert result_in(full(defect))["verdict"] == "fix-confirmed"


@pytest.mark.parametrize("defect", defects())
def test_no_control_meets_every_precondition(full, defect):
    """A control is healthy despite the defect. If it met them all, they could not vouch for a healthy stock."""
    controls = [arm for arm in result_in(full(defect))["arms"] if arm["role"] == "control"]
    stating = [arm for arm in controls if arm["preconditions"]]
    assert stating and [arm["label"] for arm in stating if all(arm["preconditions"].values())] == []


@pytest.mark.parametrize(
    ("defect", "flagged"),
    [
        ("lora-same-name", [[(0, "every adapter in the batch is active")]] * 2),
        ("priority-preemption", [[(2, "a preempted request is not also scheduled")]] * 2),
        ("pool-minimum", [[(4, "waiting work makes progress"), (124, "waiting work makes progress")]]),
    ],
)
def test_the_invariants_flag_the_step_on_stock_and_nothing_else(full, defect, flagged):
    found = {"control": [], "stock": [], "fixed": []}
    for arm in result_in(full(defect))["arms"]:
        violations = invariants(read_trace(full(defect) / arm["trace"]))
        assert violations.steps
        found[arm["role"]].append([(each.step, each.invariant) for each in violations])
    assert found["stock"] == flagged
    assert found["fixed"] and not any(found["fixed"] + found["control"])


def test_lora_fails_and_is_fixed_on_the_second_runner(full):
    arms = [arm for arm in result_in(full("lora-same-name"))["arms"] if arm["env"]["VLLM_USE_V2_MODEL_RUNNER"] == "1"]
    assert [arm["outcome"] for arm in arms] == ["healthy", "symptom", "healthy"]
    assert all("Using V2 Model Runner" in (full("lora-same-name") / arm["log"]).read_text() for arm in arms)


def test_priority_rivals(full):
    stock, *fixes = table(full("priority-preemption"), "Each fix on each workload")
    assert stock[:3] == ["stock", "ValueError in append_row", "wrong answer"]
    # Whether one overwritten slot changes a token depends on the weights, which are trained on this machine.
    assert set(stock[3:]) <= {
        "wrong answer",
        "right, but it breaks the rule that a preempted request is not also scheduled",
    }
    assert fixes == [
        ["first draft", *["KeyError in schedule"] * 4],
        ["as merged", "right", "right", "right", "right, but a running request is skipped"],
        ["the fix above", *["right"] * 4],
    ]


def test_the_search_shrinks_each_fault_and_finds_none_in_the_complete_fix(full):
    faults, workloads = table(full("priority-preemption"), "What a seeded search finds")
    assert faults[1:] == [
        "it breaks the rule that a preempted request is not also scheduled",
        "KeyError",
        "a running request is skipped",
        "none",
    ]
    # It takes a victim and its evictor, and a third request to be skipped.
    assert [workload.count("(") for workload in workloads[1:4]] == [2, 2, 3]
    assert workloads[4] == "none in 4000 tried"


def test_pool_rivals(full):
    assert table(full("pool-minimum"), "Each fix at its smallest pool") == [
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


def test_the_gap_table(full):
    rows = table(full("pool-minimum"), "Upstream's gap table")
    assert len(rows) == 14
    for block, length, speculative, need, _, pool, servable, longest, one_more, marks in rows:
        assert (pool, one_more) == (need, "closes the gap")
        assert int(longest) == (int(length) - 1) // int(block) * int(block)
        assert marks == ("" if speculative == "3" else "pool, servable" if servable == length else "pool")


def test_the_stall_on_a_server(full):
    assert table(full("pool-minimum"), "Stock, as a client")[:6] == [
        ["full prompt", "no answer", "answered"],
        ["small, behind it", "no answer", "answered"],
        ["/health", "200", "200"],
        ["num_requests_running", "0.0", "0.0"],
        ["num_requests_waiting", "2.0", "0.0"],
        ["kv_cache_usage_perc", "0.0", "0.0"],
    ]


def test_no_prompt_stalls_on_a_partial_hit_once_fixed(full):
    assert table(full("pool-partial-hit-stall"), "Prompt lengths")[1] == ["stalls", *["229 to 255", "none"] * 2]


def test_the_real_engine_stalls_with_a_draft_model(full):
    assert table(full("pool-partial-hit-stall"), "A 45-token prompt") == [["stock", "no progress", "right"]]


def test_exactly_the_splits_with_an_empty_group_fail(full):
    failure = "StopIteration in allocate_kv_cache"
    assert table(full("pp-hybrid-kv"), "The tiny model") == [
        ["[1, 3]", failure, "right"],
        ["[2, 2]", "right", "right"],
        ["[3, 1]", failure, "right"],
    ]
    assert table(full("pp-hybrid-kv"), "The reported model") == [
        ["no group is empty", "none", "4 to 44", "none"],
        ["a group is empty", "1 to 47", "1 to 3, 45 to 47", "1 to 47"],
        ["StopIteration", "1 to 47", "1 to 3, 45 to 47", "none"],
    ]


@pytest.mark.parametrize(
    ("release", "options", "verdict"),
    [("0.35.0", ["--no-fix"], "reproduced"), ("0.35.0", [], "fix-confirmed"), ("0.11.2", [], "reproduced")],
)
def test_the_adapter_list_on_other_releases(tmp_path, release, options, verdict):
    workbook("run", "lora-modules-list", "--vllm", release, *options, cwd=tmp_path)
    result = result_in(tmp_path / "out/lora-modules-list")
    assert result["verdict"] == verdict
    assert [arm["outcome"] for arm in result["arms"] if arm["role"] == "stock"] == ["symptom"] * 2


@pytest.mark.parametrize("defect", defects())
def test_the_exported_script_confirms_the_fix(full, defect, tmp_path):
    assert workbook("bundle", full(defect), cwd=tmp_path).returncode == 0
    assert "vllm_workbook" not in (full(defect) / "repro.py").read_text()
    release = defects()[defect].release
    workbook(
        "check",
        full(defect) / "repro.py",
        "--vllm",
        release,
        "--patch",
        defects()[defect].patch("fix", release),
        cwd=tmp_path,
    )
    assert result_in(tmp_path / "out")["verdict"] == "fix-confirmed"
