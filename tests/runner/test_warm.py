"""Forking from a warm parent must never change what an arm sees."""

import os
import signal
from dataclasses import replace

import psutil
import pytest

from tests.support import alive, build_of
from vllm_workbook.runner import warm
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.job import Job
from vllm_workbook.runner.run import run
from vllm_workbook.runner.site import variables

pytestmark = pytest.mark.build


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.delenv(warm.COLD, raising=False)

    def called(function, *arguments, build=None, timeout=300, **options):
        job = Job.of(function, *arguments, **options)
        return run(job, build or build_of("0.30.0"), Device("cpu"), tmp_path / "log", timeout)

    return called


def corrupts():
    import vllm

    before = [vllm.SamplingParams().temperature, os.environ.get("LEFT_BEHIND")]
    vllm.SamplingParams, os.environ["LEFT_BEHIND"] = None, "1"
    return before


def looks():
    import vllm
    from vllm import envs

    return [envs.VLLM_PP_LAYER_PARTITION, vllm.logger.init_logger("vllm.x").getEffectiveLevel()]


def test_an_arm_that_corrupts_vllm_does_not_affect_the_next(call):
    runs = [call(corrupts), call(corrupts)]
    assert [(ran.warm, ran.value) for ran in runs] == [(True, [1.0, None])] * 2


def test_variables_take_effect_whether_or_not_the_import_reads_them(call):
    assert call(looks, env={"VLLM_PP_LAYER_PARTITION": "3,1"}).value == ["3,1", 20]
    assert call(looks, env={"VLLM_LOGGING_LEVEL": "ERROR"}).value == [None, 40]
    assert call(looks).value == [None, 20]


def test_a_patch_that_breaks_the_import_is_reported_from_a_cold_arm(call):
    ran = call(looks, build=replace(build_of("0.30.0"), changes={"vllm/env_override.py": b"def broken(:\n"}))
    assert (ran.warm, ran.failure.type, ran.failure.vllm_frame.file) == (False, "SyntaxError", "vllm/env_override.py")


@pytest.mark.full
def test_killing_an_arms_supervisor_leaves_nothing_and_the_next_arm_runs(call, tmp_path):
    def kills_its_supervisor(report):
        import pathlib
        import time

        pathlib.Path(report).write_text(str(os.getpid()))
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(100)

    assert call(kills_its_supervisor, tmp_path / "pid").ending == "aborted"
    assert not alive(int((tmp_path / "pid").read_text()))
    assert call(looks).ending == "returned"
    warm.discard_all()
    assert not [child for child in psutil.Process().children(recursive=True) if "inside" in " ".join(child.cmdline())]


@pytest.mark.full
def test_stock_and_patched_builds_share_a_base_and_their_number_is_bounded(call, monkeypatch):
    def mark():
        import vllm.lora.request

        return getattr(vllm.lora.request, "MARK", None)

    def marked(value):
        stock = build_of("0.30.0")
        name = "vllm/lora/request.py"
        return replace(stock, changes={name: stock.read(name) + f"MARK = {value}\n".encode()})

    monkeypatch.setattr(warm, "MOST_PARENTS", 2)
    call(mark)  # the first parent of a release finds out what a base should import
    warm.discard_all()
    assert [call(mark, build=build).value for build in (marked(1), None, marked(2))] == [1, None, 2]
    assert [parent.base for parent in warm._parents] == warm._bases * 2


def test_where_a_fork_cannot_use_the_gpu_arms_start_cold(tmp_path):
    # No GPU is visible, so the trial in the fork fails on every machine.
    build = build_of("0.30.0")
    environment = variables(Job.of(looks), build, Device("cuda"))
    assert warm.parent_for(build, Device("cuda"), environment, 300) is None
    failed = warm._parents[-1]
    assert warm.parent_for(build, Device("cuda"), environment, 300) is None
    assert warm._parents[-1] is failed
