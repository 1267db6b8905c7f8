"""Compares an installed vLLM with the RECORD of the wheel that it came from."""

import contextlib
import csv
import hashlib
import os
import time
from pathlib import Path

from ..system.locations import cache_folder
from .likeness import record_digest

_A_TICK = 2 * 10**9  # no write leaves a file's change time as it was, unless it falls in the same tick of the clock


def differences(package: Path) -> list[str] | None:
    """The package's files that were changed, removed or added. None if no RECORD lists the package."""
    site = package.parent
    recorded: dict[str, str] = {}
    for record in site.glob("vllm-*.dist-info/RECORD"):
        with record.open(newline="") as rows:
            recorded |= {name: digest for name, digest, _ in csv.reader(rows) if digest and name.startswith("vllm/")}
    if not recorded:
        return None
    states = file_states(package)
    was_clean = cache_folder("runtime", "clean") / hashlib.sha256(repr([recorded, states]).encode()).hexdigest()[:32]
    if was_clean.exists():
        return []
    added = {name for name in states if name.endswith(".py")} - recorded.keys()
    changed = {
        name
        for name, digest in recorded.items()
        if name not in states or record_digest((site / name).read_bytes()) != digest
    }
    if not (added or changed) and all(time.time_ns() - changed_at > _A_TICK for _, changed_at in states.values()):
        was_clean.touch()
    return sorted(added | changed)


def file_states(package: Path) -> dict[str, tuple[int, int]]:
    """Each file's inode and change time."""
    states = {}
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for path in (f"{folder}/{name}" for name in sorted(names)):
            with contextlib.suppress(OSError):
                stat = os.stat(path)  # noqa: PTH116 - twice as fast
                states[path.removeprefix(f"{package.parent}/")] = stat.st_ino, stat.st_ctime_ns
    return states
