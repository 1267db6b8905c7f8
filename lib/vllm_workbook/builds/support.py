"""Says where a build is outside what the workbook is known to work with."""

import re

from ..inside.compat import TESTED, Hook, hooks_of, is_tested
from .build import Build


def untested(version: str) -> list[str]:
    if is_tested(version):
        return []
    ranges = " and ".join(f"{first} to {last}" for first, last in TESTED)
    return [f"The workbook is tested on vLLM {ranges}, and this is {version}. It may not be able to judge."]


def moved_hooks(build: Build) -> list[str]:
    """A module that has moved is never imported, so no process could report that its hook is missing."""
    moved = ", ".join(str(hook) for hook in hooks_of(build.version) if not _has_target(build, hook))
    return (
        [f"This build has no {moved}. The workbook hooks into that, so some evidence may be missing."] if moved else []
    )


def _has_target(build: Build, hook: Hook) -> bool:
    path = hook.module.replace(".", "/")
    source = (build.read(f"{path}.py") or build.read(f"{path}/__init__.py") or b"").decode(errors="replace")
    return all(re.search(rf"\b{name}\b", source) for name in hook.target.split("."))
