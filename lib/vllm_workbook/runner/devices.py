"""Chooses between CUDA and the CPU, and says why."""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from ..errors import InputError, unknown
from ..inside.process.limits import available_memory
from ..inside.settings import GPU_SHARE

_OLDEST_CAPABILITY = 7.5
_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version, from NVIDIA's compatibility table
_SHARE_THE_MACHINES_MEMORY = ("8.7", "11.0", "12.1")  # by compute capability: Orin, Thor and a DGX Spark
_CONTEXT_MIB = 1024  # what CUDA itself takes in each process


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    capability: float
    total_mib: int
    free_mib: int
    driver: str

    @property
    def tiny_engines(self) -> int:
        """How many engines with a notebook's tiny model fit in its free memory."""
        return int(self.free_mib // (self.total_mib * GPU_SHARE + _CONTEXT_MIB))


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "cuda"]
    reason: str = ""  # why not CUDA
    gpus: tuple[Gpu, ...] = ()

    def __str__(self) -> str:
        if self.kind == "cpu":
            return f"CPU ({self.reason})"
        return f"CUDA ({', '.join(gpu.name for gpu in self.gpus)}; driver {self.gpus[0].driver})"

    def narrowed_to(self, count: int) -> "Device":
        """The device for an arm that needs this many GPUs."""
        if self.kind == "cuda" and len(self.gpus) < count:
            return Device("cpu", f"this arm needs {count} GPUs, and {len(self.gpus)} can be used")
        return Device(self.kind, self.reason, self.gpus[:count])


def survey(wanted: str) -> Device:
    """The device as far as the driver can tell. It is quick, and needs no build."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise unknown("device", wanted, ["auto", "cpu", "cuda"])
    if wanted == "cpu":
        return Device("cpu", "as asked")
    try:
        return Device("cuda", gpus=_usable(_visible(_installed())))
    except LookupError as why:
        return fall_back(wanted, str(why))


def fall_back(wanted: str, reason: str) -> Device:
    if wanted == "cuda":
        raise InputError(f"CUDA was asked for, but {reason}.")
    return Device("cpu", reason)


def compatibility_libraries() -> Path | None:
    """The folder that lets an older driver run a newer CUDA, if the user has asked vLLM for it."""
    if os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() not in ("1", "true"):
        return None
    folders = sorted(Path("/usr/local").glob("cuda-*/compat"), reverse=True)
    if prefix := os.environ.get("CONDA_PREFIX"):
        folders.insert(0, Path(prefix, "cuda-compat"))
    if chosen := os.environ.get("VLLM_CUDA_COMPATIBILITY_PATH"):
        folders.insert(0, Path(chosen))
    return next(filter(Path.is_dir, folders), None)


def has_gpu() -> bool:
    """Whether or not a build can use it."""
    with contextlib.suppress(LookupError):
        return bool(_installed())
    return False


def old_driver(version: str, cuda: int, device: Device) -> str | None:
    driver, oldest = device.gpus[0].driver, _OLDEST_DRIVER.get(cuda, 0)
    if int(driver.partition(".")[0]) < oldest and not compatibility_libraries():
        return (
            f"vLLM {version} uses CUDA {cuda}, which needs driver {oldest}, and this one is {driver}; update it, "
            "or install NVIDIA's cuda-compat package and set VLLM_ENABLE_CUDA_COMPATIBILITY=1"
        )
    return None


def _installed() -> list[Gpu]:
    if shutil.which("nvidia-smi") is None:
        raise LookupError("there is no NVIDIA driver: nvidia-smi is not on PATH")
    fields = "index,uuid,name,compute_cap,memory.total,memory.free,driver_version,mig.mode.current"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LookupError(f"nvidia-smi did not answer: {error}") from None
    gpus = [gpu for row in done.stdout.splitlines() if (gpu := _whole_gpu(row))]
    if not gpus:
        said = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise LookupError(f"nvidia-smi lists no GPU that can be used (it says: {said or 'nothing'})")
    return gpus


def _whole_gpu(row: str) -> Gpu | None:
    """None for a card that is split with MIG, or that the driver cannot read. The others still count."""
    try:
        index, uuid, name, capability, total, free, driver, *mig = (cell.strip() for cell in row.split(","))
        if total == free == "[N/A]" and capability in _SHARE_THE_MACHINES_MEMORY:
            total, free = str(psutil.virtual_memory().total >> 20), str(available_memory() >> 20)
        gpu = Gpu(int(index), uuid, name, float(capability), int(total), int(free), driver)
    except ValueError:
        return None
    return None if mig == ["Enabled"] else gpu


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return gpus
    names = [name.strip() for name in allowed.split(",")]
    visible = [
        gpu
        for gpu in gpus
        if any(name == str(gpu.index) or (name.startswith("GPU-") and gpu.uuid.startswith(name)) for name in names)
    ]
    if not visible:
        raise LookupError(f"CUDA_VISIBLE_DEVICES={allowed!r} leaves no whole GPU visible")
    return visible


def _usable(gpus: list[Gpu]) -> tuple[Gpu, ...]:
    """The emptiest first, to stay out of other users' way."""
    recent = [gpu for gpu in gpus if gpu.capability >= _OLDEST_CAPABILITY]
    if not recent:
        raise LookupError(f"the {gpus[0].name} has compute capability {gpus[0].capability}, below {_OLDEST_CAPABILITY}")
    recent.sort(key=lambda gpu: -gpu.free_mib)
    roomy = tuple(gpu for gpu in recent if gpu.tiny_engines)
    if not roomy:
        raise LookupError(f"the emptiest GPU has only {recent[0].free_mib} MiB free")
    return roomy
