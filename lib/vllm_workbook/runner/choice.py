"""Settles the device, once the build is there to try the GPU with."""

import re
from pathlib import Path

from ..builds.build import Build
from ..inside.gpu import try_gpus
from .devices import Device, fall_back, survey
from .job import Job
from .run import run

_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version, from NVIDIA's compatibility table


def choose_device(wanted: str, build: Build, log: Path) -> Device:
    """vLLM takes CUDA whatever the driver's age, so only a kernel that really ran counts."""
    device = survey(wanted)
    if device.kind == "cpu":
        return device
    device = Device("cuda", gpus=device.gpus[:2])  # no notebook needs more, and others may want the rest
    trial = run(Job.of(try_gpus, uses_vllm=False), build, device, log, timeout=180)
    if trial.ending == "returned" and trial.value == len(device.gpus):
        return device
    return fall_back(wanted, _old_driver(build, device) or f"this build cannot use the GPU ({trial.detail})")


def _old_driver(build: Build, device: Device) -> str | None:
    version_file = build.package.parent / "torch/version.py"
    cuda = version_file.exists() and re.search(r"^cuda\b.*= '(\d+)\.\d+'", version_file.read_text(), re.MULTILINE)
    driver = device.gpus[0].driver
    if cuda and int(driver.partition(".")[0]) < (oldest := _OLDEST_DRIVER.get(int(cuda[1]), 0)):
        return f"vLLM {build.version} uses CUDA {cuda[1]}, which needs driver {oldest}, and this one is {driver}"
    return None
