"""Settles the device, once the build is there to try the GPU with."""

import re
from pathlib import Path

from ..builds.build import Build
from ..inside.process.gpu import try_gpus
from .devices import Device, fall_back, old_driver, survey
from .job import Job
from .run import run


def choose_device(wanted: str, build: Build, log: Path, most_gpus: int | None = 2) -> Device:
    """vLLM takes CUDA whatever the driver's age, so only a kernel that really ran counts."""
    device = survey(wanted)
    if device.kind == "cpu":
        return device
    device = Device("cuda", gpus=device.gpus[:most_gpus])  # others may want the rest
    trial = run(Job.of(try_gpus, uses_vllm=False), build, device, log, timeout=180)
    if trial.ending == "returned" and trial.value == len(device.gpus):
        return device
    return fall_back(wanted, _old_driver(build, device) or f"this build cannot use the GPU ({trial.detail})")


def _old_driver(build: Build, device: Device) -> str | None:
    version_file = build.package.parent / "torch/version.py"
    cuda = version_file.exists() and re.search(r"^cuda\b.*= '(\d+)\.\d+'", version_file.read_text(), re.MULTILINE)
    return old_driver(build.version, int(cuda[1]), device) if cuda else None
