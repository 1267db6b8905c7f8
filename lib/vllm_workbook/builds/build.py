"""One vLLM to run."""

import hashlib
import json
import os
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError, SetupError
from .apply import apply_patches
from .install import install, lock_file, package_in
from .patches import Patch
from .record import differences
from .releases import Release, find_release

_ASK_INTERPRETER = """
import importlib.metadata, importlib.util, json, sys
spec = importlib.util.find_spec("vllm")
found = spec and spec.origin and [spec.origin, importlib.metadata.version("vllm")]
print(json.dumps([found, sys.version_info >= (3, 10)]))
"""


@dataclass(frozen=True)
class Build:
    python: Path
    package: Path
    version: str
    release: Release | None = None  # None for the user's own interpreter
    changes: dict[str, bytes | None] = field(default_factory=dict)  # patched files; None deletes one
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.version}-{hashlib.sha256(bytes(self.python)).hexdigest()[:8]}"

    @property
    def hashes(self) -> dict[str, str | None]:
        return {name: None if text is None else hashlib.sha256(text).hexdigest() for name, text in self.changes.items()}

    @property
    def origin(self) -> str:
        if self.release is None:
            return "an existing interpreter"
        lock = lock_file(self.release)
        if lock is None:
            return "the official wheel, with dependencies as of a week after its release"
        return f"the official wheel, from the lock file with SHA-256 {hashlib.sha256(lock.read_bytes()).hexdigest()}"

    def patched(self, patches: list[Patch]) -> "Build":
        changes, notes = apply_patches(self.package, self.version, patches)
        return replace(self, changes=changes, notes=tuple(notes))

    def check_integrity(self) -> str:
        """Compare the files with the wheel's RECORD. A cached release must match; the user's own may not."""
        changed = differences(self.package)
        if changed == []:
            return "every file matches the wheel's RECORD"
        listed = ", ".join(changed[:5]) + (f" and {len(changed) - 5} more" * (len(changed) > 5)) if changed else ""
        if self.release is None:
            return f"differs from the wheel's RECORD in {listed}" if changed else "not checked: it has no RECORD"
        raise SetupError(
            f"The cached vLLM {self.version} is no longer stock: {listed or 'its RECORD'} changed. "
            f"Save any edits that you want, and delete {self.python.parents[1]} to have it installed again."
        )


def find(name: str) -> Release | Build:
    """What `--vllm` names, without installing anything."""
    path = Path(name).expanduser()
    if os.sep not in name and not (path / "bin/python").exists():
        return find_release(name)
    # Not resolved: a virtual environment's python is a link, and its target lacks the environment.
    python = (path / "bin/python" if path.is_dir() else path).absolute()
    if not python.exists():
        raise InputError(f"There is no Python interpreter at {python}.")
    try:
        done = subprocess.run([python, "-c", _ASK_INTERPRETER], capture_output=True, text=True, timeout=60, cwd="/")
        found, recent = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise InputError(f"{python} is not a Python interpreter with vLLM installed.") from None
    if not found:
        raise InputError(f"{python} has no vLLM installed. Give a release number to have one installed.")
    if not recent:
        raise InputError(f"{python} is older than Python 3.10, which the workbook needs in a build.")
    return Build(python, Path(found[0]).parent, found[1])


def obtain(source: Release | Build) -> Build:
    if isinstance(source, Build):
        return source
    folder = install(source)
    return Build(folder / "bin/python", package_in(folder), str(source), source)
