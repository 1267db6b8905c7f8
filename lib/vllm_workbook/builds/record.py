"""Compares an installed vLLM with the RECORD of the wheel that it came from."""

import base64
import csv
import hashlib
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
    algorithm = like.partition("=")[0]
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, algorithm).digest()
    except OSError:
        return None
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
