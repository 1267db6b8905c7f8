"""The choice of device, with a script in the place of nvidia-smi."""

import os

import pytest

from vllm_workbook.builds.build import Build
from vllm_workbook.errors import InputError
from vllm_workbook.runner import choice
from vllm_workbook.runner.devices import old_driver, survey
from vllm_workbook.runner.job import Job
from vllm_workbook.runner.site import variables

BUSY = "0, GPU-aaa, NVIDIA A40, 8.6, 46068, 900, 580.65"
HALF = "1, GPU-bbb, NVIDIA A40, 8.6, 46068, 20000, 580.65"
IDLE = "2, GPU-ccc, NVIDIA H100, 9.0, 81559, 81000, 580.65"
OLD = "0, GPU-ddd, Tesla V100, 7.0, 16384, 16000, 580.65"


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    def listing(*rows, visible=None, status=0):
        text = "\n".join(rows)
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return listing


@pytest.mark.parametrize(("visible", "chosen"), [(None, [2, 1]), ("0,1", [1]), ("GPU-bb", [1])])
def test_the_emptiest_visible_gpus_are_taken(gpus, visible, chosen):
    gpus(BUSY, HALF, IDLE, visible=visible)
    assert [gpu.index for gpu in survey("auto").gpus] == chosen
    assert survey("cpu").kind == "cpu"


@pytest.mark.parametrize(
    ("row", "options", "why"),
    [
        (BUSY, {}, "only 900 MiB free"),
        (OLD, {}, "capability 7.0"),
        (IDLE, {"visible": ""}, "CUDA_VISIBLE_DEVICES"),
        ("Driver/library version mismatch", {"status": 18}, "version mismatch"),
    ],
)
def test_auto_says_why_not_and_cuda_never_falls_back(gpus, row, options, why):
    gpus(row, **options)
    assert survey("auto").kind == "cpu"
    assert why in survey("auto").reason
    with pytest.raises(InputError, match=why):
        survey("cuda")


def test_an_arm_that_needs_two_gpus_runs_on_cpu_when_there_is_one(gpus):
    gpus(IDLE)
    assert survey("auto").narrowed_to(1).kind == "cuda"
    assert str(survey("auto").narrowed_to(2)) == "CPU (this arm needs 2 GPUs, and 1 can be used)"


@pytest.mark.parametrize(
    "other",
    [
        "0, GPU-m, NVIDIA A100, 8.0, [N/A], [N/A], 580.65, Disabled",
        f"{HALF}, Enabled",
        "Unable to determine the device handle",
    ],
)
def test_a_card_that_is_split_or_unreadable_does_not_hide_the_others(gpus, other):
    gpus(other, f"{IDLE}, [N/A]", status=15)
    assert [gpu.index for gpu in survey("auto").gpus] == [2]


def test_a_busy_card_does_not_fail_the_trial_for_the_others(gpus, monkeypatch, tmp_path):
    gpus(HALF, IDLE)
    monkeypatch.setattr(choice, "_fault_of", lambda tried, *_: "busy" if 2 in [gpu.index for gpu in tried] else None)
    build = Build(tmp_path / "python", tmp_path / "vllm", "0.30.0")
    assert [gpu.index for gpu in choice.choose_device("cuda", build, tmp_path / "log").gpus] == [1]


def test_an_old_driver_names_the_remedy_and_the_remedy_reaches_the_process(gpus, monkeypatch, tmp_path):
    gpus(IDLE.replace("580.65", "550.1"))
    assert "VLLM_ENABLE_CUDA_COMPATIBILITY=1" in old_driver("0.30.0", 13, survey("auto"))
    monkeypatch.setenv("VLLM_ENABLE_CUDA_COMPATIBILITY", "1")
    monkeypatch.setenv("VLLM_CUDA_COMPATIBILITY_PATH", str(tmp_path))
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path))
    assert old_driver("0.30.0", 13, survey("auto")) is None
    build = Build(tmp_path / "python", tmp_path / "vllm", "0.30.0")
    assert variables(Job("", "", []), build, survey("auto"))["LD_LIBRARY_PATH"].startswith(str(tmp_path))


def test_a_gpu_that_shares_the_machine_s_memory_is_used(gpus):
    gpus("0, GPU-eee, NVIDIA GB10, 12.1, [N/A], [N/A], 580.95, [N/A]")
    assert [gpu.name for gpu in survey("auto").gpus] == ["NVIDIA GB10"]
