"""The memory and cores that this process may really use. Under Docker or Slurm, that is less than the host has."""

import math
import os
import shutil
from pathlib import Path

ROOMY_SHARED_MEMORY = 2**30  # vLLM's queues take 160 MiB, and 240 more for each worker


def available_memory(root: Path = Path("/")) -> int:
    import psutil

    room = [psutil.virtual_memory().available]
    for group in _groups("memory", root):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        used = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes")
        if limit and used and limit[0].isdigit():
            # Files that were read count as used, and the kernel drops them when it needs the room.
            counts = _words(group / "memory.stat")
            stat = dict(zip(counts[::2], map(int, counts[1::2]), strict=True))
            cached = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("inactive_file", "active_file"))
            room.append(max(0, int(limit[0]) - int(used[0]) + cached))
    return int(min(room))


def available_cores(root: Path = Path("/")) -> int:
    cores = [len(os.sched_getaffinity(0))]
    for group in _groups("cpu", root):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if quota and quota[0].isdigit():
            cores.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(cores)


def shared_memory() -> int:
    """The size of /dev/shm. Docker gives 64 MiB."""
    return shutil.disk_usage("/dev/shm").total if Path("/dev/shm").is_dir() else 0


def _groups(controller: str, root: Path) -> list[Path]:
    """The folders of our control group and of those above it, in either version of the interface."""
    folders = []
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, name = line.partition(":")[2].partition(":")
        if name.startswith("/") and (not controllers or controller in controllers.split(",")):
            own = Path(name.lstrip("/"))
            folders += [root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents)]
    return folders


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
