"""`make test-full`: the first four defects through vLLM's real GPU worker and model runner, on a pretend H100."""

from pathlib import Path

import pytest

from tests.defects.notebook_arms import arms_of, stub_driver
from tests.support import build_of
from vllm_workbook.builds.apply import apply_patches
from vllm_workbook.builds.patches import read_patch
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.inside import settings
from vllm_workbook.inside.events import EngineStart
from vllm_workbook.judging.arms import judge_arm
from vllm_workbook.judging.question import Question
from vllm_workbook.report.arm import Arm
from vllm_workbook.results.result import ArmRecord
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.job import Job
from vllm_workbook.runner.run import run

pytestmark = [pytest.mark.build, pytest.mark.full]


def in_build(folder, source, function, arguments):
    import sys

    sys.path.insert(0, folder)
    import pretend_worker

    return pretend_worker.run_scenario(source, function, arguments)


@pytest.mark.parametrize("name", ["lora-same-name", "priority-preemption", "pp-hybrid-kv", "pool-minimum"])
def test_controls_are_healthy_stock_has_the_symptom_and_the_fix_cures_it(name, tmp_path):
    defect = defects()[name]
    stock = build_of(defect.release)
    fixed = apply_patches(stock, [read_patch(defect.patch("fix", defect.release))])
    stub_driver(tmp_path)
    values = {}

    def judged(label, arm, build):
        job, log = arm.job, tmp_path / f"{label}{' fixed' if build is fixed else ''}.log"
        arguments = [settings.engine_arguments("cuda", defect.release, job.engines[0]), *job.arguments[1:]]
        env = job.env | {"LD_LIBRARY_PATH": tmp_path, "CUDA_VISIBLE_DEVICES": "0,1", "OMP_NUM_THREADS": 1}
        outer = Job.of(in_build, Path(__file__).parent, job.source, job.function, arguments, env=env, uses_vllm=False)
        ran = run(outer, build, Device("cuda"), log, 1200, trace=log.with_suffix(".jsonl"))
        values[label] = ran.value
        assert {start.device for start in ran.all(EngineStart)} <= {"cuda"}
        expected = values[arm.expected.label] if isinstance(arm.expected, Arm) else arm.expected
        record = ArmRecord(role=arm.role, label=label, outcome="could-not-run", detail="")
        judge_arm(record, ran, log.read_text(), Question(False, arm.symptom, expected, "cuda"))
        return record

    arms = arms_of(defect, with_appendix=False)
    assert {arm.role for arm in arms.values()} == {"control", "stock"}
    for label, arm in arms.items():
        on_stock = judged(label, arm, stock)
        if arm.role == "control":
            assert on_stock.cause == "passed", (label, on_stock.detail)
        else:
            assert on_stock.named, (label, on_stock.detail)
            with_fix = judged(label, arm, fixed)
            assert with_fix.cause == "passed", (label, with_fix.detail)
