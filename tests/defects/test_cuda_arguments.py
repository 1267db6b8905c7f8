"""Each notebook's own CUDA arguments, through vLLM's configuration, backend choice and cache planning."""

import functools
import os
from pathlib import Path

import pytest

from tests.defects.notebook_arms import arms_of, stub_driver
from tests.support import build_of, slowly
from vllm_workbook.catalogue.entries import notebook_defects
from vllm_workbook.errors import InputError
from vllm_workbook.inside import settings
from vllm_workbook.runner.choice import choose_device
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.job import Job
from vllm_workbook.runner.run import run

pytestmark = pytest.mark.build
CARDS = {"T4": (7, 5), "A40": (8, 6), "H100": (9, 0)}


def in_build(folder, arms):
    import sys

    sys.path.insert(0, folder)
    import pretend

    return pretend.try_arms(arms)


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    @functools.cache
    def on_release(release):
        build, folder = build_of(release), tmp_path_factory.mktemp("cuda")
        stub_driver(folder)
        arms = {
            (defect.id, card, label): {
                "capability": capability,
                "gpus": job.gpus_needed,
                "function": job.function,
                "env": settings.environment("cuda", release, job.env),
                "arguments": [settings.engine_arguments("cuda", release, job.engines[0]), *job.arguments[1:]],
            }
            for defect in notebook_defects().values()
            if defect.release == release
            for label, job in {label: arm.job for label, arm in arms_of(defect).items()}.items()
            for card, capability in CARDS.items()
        }
        env = {"LD_LIBRARY_PATH": folder, "CUDA_VISIBLE_DEVICES": "0,1", "OMP_NUM_THREADS": 1}
        job = Job.of(in_build, Path(__file__).parent, list(arms.values()), env=env, uses_vllm=False)
        ran = run(job, build, Device("cuda"), folder / "log", timeout=900)
        assert ran.ending == "returned", (folder / "log").read_text()
        return dict(zip(arms, ran.value, strict=True))

    def of(defect, card):
        found = {
            key[2]: value
            for key, value in on_release(notebook_defects()[defect].release).items()
            if key[:2] == (defect, card)
        }
        for value in found.values():
            assert "error" not in value, value["error"]
        return found

    return of


QUICK = [name for name, defect in notebook_defects().items() if defect.release == "0.30.0"]


@pytest.mark.parametrize("card", CARDS)
class TestOnEachCard:
    @pytest.mark.parametrize("defect", [*QUICK, *slowly(*(name for name in notebook_defects() if name not in QUICK))])
    def test_every_engine_gets_triton_attention_and_the_scheduling_that_its_notebook_says(self, facts, card, defect):
        engines = [arm for arm in facts(defect, card).values() if "backends" in arm]
        assert engines
        for arm in engines:
            assert (arm["platform"], arm["async"]) == ("cuda", not arm["asked_for_no_async"])
            assert set(arm["backends"]) - {"SHORT_CONV_ATTN"} == {"TRITON_ATTN"}

    def test_lora_runs_in_a_type_that_its_kernels_and_the_card_take(self, facts, card):
        assert {arm["dtype"] for arm in facts("lora-same-name", card).values()} == {"torch.float16"}

    @pytest.mark.full
    def test_priority_gets_six_blocks_of_sixteen(self, facts, card):
        assert {(arm["blocks"], arm["block_size"]) for arm in facts("priority-preemption", card).values()} == {(6, 16)}

    def test_the_bad_split_fails_and_the_good_one_allocates(self, facts, card):
        arms = facts("pp-hybrid-kv", card)
        assert (arms["split [3, 1]"]["allocated"], arms["split [2, 2]"]["allocated"]) == ("StopIteration", [2, 2])
        assert arms["the reported 48 layers"]["groups"][1] == [5, 6, 6, 14, 7, 0]

    @pytest.mark.full
    def test_the_smallest_pool_is_the_one_in_the_stored_outputs(self, facts, card):
        arm = facts("pool-minimum", card)["smallest pool"]
        assert (arm["smallest_pool"], arm["block_size"]) == (66, 16)

    @pytest.mark.full
    def test_the_poisoned_cache_gets_eight_blocks(self, facts, card):
        assert facts("priority-poisons-cache", card)["preempted once scheduled"]["blocks"] == 8

    @pytest.mark.full
    def test_the_partial_hit_has_the_pool_of_the_stored_outputs(self, facts, card):
        assert facts("pool-partial-hit-stall", card)["smallest pool"]["smallest_pool"] == 20


@pytest.mark.parametrize(("driver", "why"), [("550.1", "needs driver 580"), ("580.1", "cannot use the GPU")])
def test_a_pretend_gpu_is_never_chosen(tmp_path, monkeypatch, driver, why):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '63, GPU-a, NVIDIA A40, 8.6, 46068, 46000, {driver}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device = choose_device("auto", build_of("0.30.0"), tmp_path / "log")
    assert device.kind == "cpu"
    assert why in device.reason
    with pytest.raises(InputError, match=why):
        choose_device("cuda", build_of("0.30.0"), tmp_path / "log")
