"""Compares an installed vLLM with the RECORD of the wheel that it came from."""

import base64
import csv
import functools
import hashlib
import time
from pathlib import Path


def differences(package: Path) -> list[str] | None:
    """The package's files that were changed, removed or added. None if no RECORD lists the package."""
    site = package.parent
    recorded: dict[str, str] = {}
    for record in site.glob("vllm-*.dist-info/RECORD"):
        with record.open(newline="") as rows:
            recorded |= {name: digest for name, digest, _ in csv.reader(rows) if digest and name.startswith("vllm/")}
    if not recorded:
        return None
    present = {str(path.relative_to(site)) for path in package.rglob("*.py")}
    changed = {name for name, digest in recorded.items() if _digest(site / name, digest) != digest}
    return sorted(changed | (present - recorded.keys()))


def _digest(path: Path, like: str) -> str | None:
    try:
        stat = path.stat()
        # No write leaves the change time as it was, unless it falls in the same tick of the clock.
        settled = time.time_ns() - stat.st_ctime_ns > 2 * 10**9
        return (_hash if settled else _hash.__wrapped__)(path, like.partition("=")[0], stat.st_ino, stat.st_ctime_ns)
    except OSError:
        return None


@functools.lru_cache(maxsize=20_000)
def _hash(path: Path, algorithm: str, *_state: int) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, algorithm).digest()
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
