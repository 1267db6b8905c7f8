"""`make test-full`: each notebook with its appendix."""

import pytest

from tests.support import result_in, workbook
from vllm_workbook import invariants, read_trace
from vllm_workbook.catalogue.entries import notebook_defects

pytestmark = [pytest.mark.build, pytest.mark.full]


@pytest.mark.parametrize("defect", notebook_defects())
def test_the_verdict_holds_at_full_depth(full, defect):
    assert result_in(full(defect))["verdict"] == "fix-confirmed"


@pytest.mark.parametrize("defect", notebook_defects())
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


@pytest.mark.parametrize(
    ("release", "options", "verdict"),
    [("0.30.0", ["--no-fix"], "reproduced"), ("0.30.0", [], "fix-confirmed"), ("0.11.2", [], "reproduced")],
)
def test_the_adapter_list_on_other_releases(tmp_path, release, options, verdict):
    workbook("run", "lora-modules-list", "--vllm", release, *options, cwd=tmp_path)
    result = result_in(tmp_path / "out/lora-modules-list")
    assert result["verdict"] == verdict
    assert [arm["outcome"] for arm in result["arms"] if arm["role"] == "stock"] == ["symptom"] * 2


@pytest.mark.parametrize("defect", notebook_defects())
def test_the_exported_script_confirms_the_fix(full, defect, tmp_path):
    assert workbook("bundle", full(defect), cwd=tmp_path).returncode == 0
    assert "vllm_workbook" not in (full(defect) / "repro.py").read_text()
    release = notebook_defects()[defect].release
    workbook(
        "check",
        full(defect) / "repro.py",
        "--vllm",
        release,
        "--patch",
        notebook_defects()[defect].patch("fix", release),
        cwd=tmp_path,
    )
    assert result_in(tmp_path / "out")["verdict"] == "fix-confirmed"


def test_stock_dies_under_load_and_the_fix_holds(full):
    """When stock dies is a matter of timing, so nbval passes over these cells."""
    result = result_in(full("lora-reload-server"))
    stressed = [arm for arm in result["extras"] + result["arms"] if arm["label"].startswith("stress")]
    assert [(arm["role"], arm["outcome"]) for arm in stressed] == [("stock", "symptom")] * 2 + [
        ("fixed", "healthy")
    ] * 2
