"""`doctor`: what this machine can run, and why not."""

import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table

from ..builds.install import NEEDED_BYTES, cuda_of, is_installed, locked_releases
from ..builds.releases import Release
from ..runner.devices import Device, old_driver, survey
from ..system.locations import cache_root

_NEEDED_MEMORY = 6 * 2**30
_OLDEST_GLIBC = (2, 28)


def diagnose() -> int:
    """Print the findings. The status is 1 if something stands in the way of every run."""
    device, findings = survey("auto"), list(_machine())
    table = Table(box=None, show_header=False, pad_edge=False)
    for name, fine, text in findings:
        table.add_row(name, "ok" if fine else "PROBLEM", text)
    table.add_row("GPU", "ok" if device.kind == "cuda" else "none", str(device) if device.gpus else device.reason)
    releases = Table("Release", "Build", "Runs on", box=None, pad_edge=False)
    for release in locked_releases():
        releases.add_row(str(release), "installed" if is_installed(release) else "not yet", _runs_on(release, device))
    Console(width=1000, markup=False, highlight=False).print(table, "", releases)
    return int(not all(fine for _, fine, _ in findings))


def _machine() -> Iterator[tuple[str, bool, str]]:
    glibc = platform.libc_ver()[1]
    fits = platform.machine() == "x86_64" and tuple(map(int, glibc.split(".")[:2] if glibc else [])) >= _OLDEST_GLIBC
    system = f"{platform.system()} on {platform.machine()}, glibc {glibc or 'absent'}"
    yield "System", fits, system if fits else f"{system}; the official wheels need Linux on x86_64 with glibc 2.28"
    builds = (
        "builds use it too" if sys.version_info < (3, 13) else "builds need 3.11 or 3.12, which uv finds or fetches"
    )
    yield "Python", True, f"{platform.python_version()}; {builds}"
    yield "git", bool(git := shutil.which("git")), "found" if git else "not on PATH; patches and checkouts need it"
    memory = psutil.virtual_memory().available
    yield "Memory", memory >= _NEEDED_MEMORY, f"{memory / 2**30:.0f} GiB available; a run needs {_NEEDED_MEMORY >> 30}"
    existing = next(folder for folder in (cache_root(), *cache_root().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        yield "Disk", False, f"cannot write to {cache_root()}; set VLLM_WORKBOOK_CACHE"
    else:
        enough = free >= NEEDED_BYTES or all(map(is_installed, locked_releases()))
        yield "Disk", enough, f"{free / 1e9:.0f} GB free at {cache_root()}; an install needs {NEEDED_BYTES / 1e9:.0f}"


def _runs_on(release: Release, device: Device) -> str:
    cuda = cuda_of(release)
    if device.kind == "cpu":
        return f"CPU; a GPU would need CUDA {cuda}"
    if why := old_driver(str(release), cuda, device):
        return f"CPU: {why}"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "CPU: Triton needs a C compiler"
    if sys.version_info < (3, 13) and not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "CPU: Triton needs Python.h, which is in the python3-dev package"
    return f"CUDA {cuda}, if a trial kernel works when the run starts"
