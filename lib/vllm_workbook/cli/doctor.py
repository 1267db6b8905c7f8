"""`doctor`: what this machine can run, and why not."""

import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from ..builds.install import NEEDED_BYTES, cuda_of, is_installed, locked_releases
from ..builds.releases import Release
from ..builds.requirements import python_for_builds, why_no_wheels
from ..builds.sources import find, obtain
from ..builds.support import misfits, untested
from ..checkup.examining import examine
from ..checkup.trials import TRIALS
from ..errors import SetupError
from ..inside.process.limits import ROOMY_SHARED_MEMORY, available_cores, available_memory, shared_memory
from ..pool.local import job_count
from ..runner.devices import Device, old_driver, survey
from ..system.git import require_git
from ..system.locations import cache_folder, cache_root
from ..system.progress import progress
from .closing import table, warn

_NEEDED_MEMORY = 6 * 2**30
_LEAST_SHARED_MEMORY = 2**25


def diagnose() -> int:
    """Print the findings. The status is 1 if something stands in the way of every run."""
    device, findings = survey("auto"), list(_machine())
    rows = [(name, "ok" if fine else "PROBLEM", text) for name, fine, text in findings]
    rows.append(("GPU", "ok" if device.kind == "cuda" else "none", str(device) if device.gpus else device.reason))
    table([], rows)
    print()
    rows = [
        (str(each), "installed" if is_installed(each) else "not yet", _runs_on(each, device))
        for each in locked_releases()
    ]
    table(["Release", "Build", "Runs on"], rows)
    return int(not all(fine for _, fine, _ in findings))


def try_build(name: str) -> int:
    """Print what works on the build. The status is 1 if a part does not."""
    build = obtain(find(name))
    logs = cache_folder("runs", "doctor", build.key)
    progress.print(f"Trying each part on vLLM {build.label}, which takes about two minutes.")
    reports = []
    for report in examine(build, logs, job_count(None, len(TRIALS), Device("cpu"))):
        progress.print(f"  {report.name}: {'does not work' if report.trouble else 'works'}")
        reports.append(report)
    print()
    warn([*untested(build.version), *build.caveats])
    troubles = [(seam.part.value, why) for seam, why in misfits(build).items()]
    troubles += [(report.name, report.trouble) for report in reports if report.trouble]
    for part, why in troubles:
        print(f"PROBLEM with {part}: {why}")
    if troubles:
        print(f"A run that needs one of these gets no verdict, and other runs go on. The logs are in {logs}.")
    else:
        print(f"All {len(reports)} trials work on vLLM {build.label}, and it has every function that we change.")
    return int(bool(troubles))


def _machine() -> Iterator[tuple[str, bool, str]]:
    system = f"{platform.system()} on {platform.machine()}, glibc {platform.libc_ver()[1] or 'absent'}"
    newest = locked_releases()[-1]
    if why := why_no_wheels(newest.version):
        yield "System", False, f"{system}; vLLM {newest} cannot be installed: {why}"
    else:
        yield "System", True, system
    is_shared = python_for_builds() == sys.executable
    of_builds = "builds use it too" if is_shared else "builds need a final 3.11 to 3.13, which uv finds or fetches"
    yield "Python", True, f"{platform.python_version()}; {of_builds}"
    try:
        require_git()
        yield "git", True, "found"
    except SetupError as error:
        yield "git", False, str(error)
    memory = available_memory()
    yield "Memory", memory >= _NEEDED_MEMORY, f"{memory / 2**30:.0f} GiB available; a run needs {_NEEDED_MEMORY >> 30}"
    yield "Cores", True, f"{available_cores()} available"
    shared = shared_memory()
    if shared >= ROOMY_SHARED_MEMORY:
        yield "/dev/shm", True, f"{shared / 2**30:.0f} GiB"
    else:
        advice = "the workbook shrinks vLLM's queues to fit, and NCCL may still want more. Give Docker --shm-size=2g"
        yield "/dev/shm", shared >= _LEAST_SHARED_MEMORY, f"{shared >> 20} MiB; {advice}"
    existing = next(folder for folder in (cache_root(), *cache_root().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        yield "Disk", False, f"cannot write to {cache_root()}; set VLLM_WORKBOOK_CACHE"
    else:
        enough = free >= NEEDED_BYTES or all(map(is_installed, locked_releases()))
        yield "Disk", enough, f"{free / 1e9:.0f} GB free at {cache_root()}; an install needs {NEEDED_BYTES / 1e9:.0f}"


def _runs_on(release: Release, device: Device) -> str:
    if why := why_no_wheels(release.version):
        return f"nothing: {why}"
    cuda = cuda_of(release)
    if device.kind == "cpu":
        return f"CPU; a GPU would need CUDA {cuda}"
    if why := old_driver(str(release), cuda, device):
        return f"CPU: {why}"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "CPU: Triton needs a C compiler"
    if python_for_builds() == sys.executable and not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "CPU: Triton needs Python.h, which is in the python3-dev package"
    return f"CUDA {cuda}, if a trial kernel works when the run starts"
