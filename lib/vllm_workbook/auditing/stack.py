"""What became of each patch of a stack on a new base."""

import contextlib
from pathlib import Path

from ..builds.apply import apply_patches, without_patch
from ..builds.build import Build
from ..builds.patches import NotPython, Patch, read_patch
from ..errors import InputError
from .findings import PatchFinding


def try_stack(build: Build, files: list[Path]) -> list[PatchFinding]:
    """Each is tried on top of those before it that apply."""
    findings: dict[Path, PatchFinding] = {}
    patches: dict[Path, Patch] = {}
    for file in files:
        try:
            patches[file] = read_patch(file)
        except InputError as error:
            findings[file] = PatchFinding(
                name=file.name, state="not-python" if isinstance(error, NotPython) else "conflicts", detail=str(error)
            )
    # From the last, because a later patch may have rewritten an earlier one's lines.
    bare = build
    for file, patch in reversed(patches.items()):
        if not _applies(bare, patch) and (peeled := without_patch(bare, patch)):
            findings[file], bare = PatchFinding(name=file.name, state="upstream"), peeled
    for file, patch in patches.items():
        if file not in findings:
            try:
                build = apply_patches(build, [patch])
                findings[file] = PatchFinding(name=file.name, state="applies", detail="; ".join(build.notes))
            except InputError as error:
                findings[file] = PatchFinding(name=file.name, state="conflicts", detail=str(error))
    return [findings[file] for file in files]


def _applies(build: Build, patch: Patch) -> bool:
    with contextlib.suppress(InputError):
        return bool(apply_patches(build, [patch]))
    return False
