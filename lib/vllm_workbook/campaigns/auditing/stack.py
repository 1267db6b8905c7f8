"""What became of each patch of a stack on a new base."""

from pathlib import Path

from ...builds.apply import applies, apply_patches, without_patch
from ...builds.build import Build
from ...builds.patches import NotPython, Patch, read_patch
from ...errors import InputError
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
        if not applies(bare, patch) and (peeled := without_patch(bare, patch)):
            findings[file], bare = PatchFinding(name=file.name, state="upstream"), peeled
    patched = build
    for file, patch in patches.items():
        if file not in findings:
            try:
                patched = apply_patches(patched, [patch])
                findings[file] = PatchFinding(name=file.name, state="applies", detail="; ".join(patched.notes))
            except InputError as error:
                findings[file] = _refused(file.name, patch, build, patched, str(error))
    return [findings[file] for file in files]


def _refused(name: str, patch: Patch, build: Build, patched: Build, why: str) -> PatchFinding:
    """Two patches may hold the same change. Both can go only if the build itself has it."""
    if without_patch(patched, patch) is None:
        return PatchFinding(name=name, state="conflicts", detail=why)
    if not applies(build, patch) and without_patch(build, patch):
        return PatchFinding(name=name, state="upstream")
    return PatchFinding(name=name, state="conflicts", detail="An earlier patch of the stack already makes this change.")
