"""Settles the device, once the build is there to try the GPU with."""

import itertools
import re
from pathlib import Path

from ..builds.build import Build
from ..inside.process.gpu import try_gpus
from .devices import Device, Gpu, fall_back, old_driver, survey
from .job import Job
from .run import run


def choose_device(wanted: str, build: Build, log: Path, most_gpus: int | None = 2) -> Device:
    """vLLM takes CUDA whatever the driver's age, so only a kernel that really ran counts."""
    device = survey(wanted)
    if device.kind == "cpu":
        return device
    wanted_gpus = device.gpus[:most_gpus]  # others may want the rest
    fault = _fault_of(wanted_gpus, build, log)
    if fault is None:
        return Device("cuda", gpus=wanted_gpus)
    if why := _old_driver(build, device):
        return fall_back(wanted, why)
    if len(device.gpus) > 1:  # one busy card in exclusive mode spoils a trial of several
        working = (gpu for gpu in device.gpus if _fault_of((gpu,), build, log) is None)
        if gpus := tuple(itertools.islice(working, most_gpus)):
            return Device("cuda", gpus=gpus)
    return fall_back(wanted, f"this build cannot use the GPU ({fault})")


def _fault_of(gpus: tuple[Gpu, ...], build: Build, log: Path) -> str | None:
    trial = run(Job.of(try_gpus, uses_vllm=False), build, Device("cuda", gpus=gpus), log, timeout=180)
    if trial.ending != "returned":
        return trial.detail
    return None if trial.value == len(gpus) else f"it sees {trial.value} GPUs, not {len(gpus)}"


def _old_driver(build: Build, device: Device) -> str | None:
    version_file = build.package.parent / "torch/version.py"
    cuda = version_file.exists() and re.search(r"^cuda\b.*= '(\d+)\.\d+'", version_file.read_text(), re.MULTILINE)
    return old_driver(build.version, int(cuda[1]), device) if cuda else None
