"""Applies patches with git to copies of the files that they touch. The build itself is only read."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..system.git import git
from .build import Build
from .patches import FileDiff, Patch


def apply_patches(build: Build, patches: list[Patch]) -> Build:
    """The build with the patches on top, and remarks on them for the report."""
    if not patches:
        return build
    with _copies(build, patches) as (tree, changes):
        notes = [f"{patch.name}: {note}" for patch in patches for note in _apply(tree, build, patch)]
    return replace(build, changes=build.changes | changes, patched_names=frozenset(changes), notes=tuple(notes))


def applies(build: Build, patch: Patch) -> bool:
    try:
        apply_patches(build, [patch])
    except InputError:
        return False
    return True


def without_patch(build: Build, patch: Patch) -> Build | None:
    """None unless the build has all of the patch's changes."""
    with _copies(build, [patch]) as (tree, changes):
        if any(git_apply(tree, diff.for_git(), "--reverse").returncode for diff in reversed(patch.files)):
            return None
    return replace(build, changes=build.changes | changes)


@contextlib.contextmanager
def _copies(build: Build, patches: list[Patch]) -> Iterator[tuple[Path, dict[str, bytes | None]]]:
    """A folder with the files that the patches touch, and a dict that gets what has changed when the block ends."""
    names = sorted({name for patch in patches for diff in patch.files for name in (diff.old, diff.new) if name})
    before, changes = {name: build.read(name) for name in names}, dict[str, bytes | None]()
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        tree = Path(scratch)
        for name, content in before.items():
            if content is not None:
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).write_bytes(content)
        yield tree, changes
        changes |= {name: after for name in names if (after := _read(tree / name)) != before[name]}


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _apply(tree: Path, build: Build, patch: Patch) -> list[str]:
    whole = "".join(diff.for_git() for diff in patch.files)
    is_as_installed = not (build.checkout or build.changes)
    target = f"vLLM {build.label if build.release else build.version}" if is_as_installed else "this build"
    if git_apply(tree, whole, "--check").returncode and not git_apply(tree, whole, "--check", "--reverse").returncode:
        if without_patch(build, patch) is None:
            raise InputError(f"The patch {patch.name} repeats the change of an earlier patch.")
        place = f"this release ({target})" if is_as_installed else target
        raise InputError(f"The patch {patch.name} is already in {place}.")
    notes = [f"left out {', '.join(patch.left_out)}, outside the vllm package"] if patch.left_out else []
    for diff in patch.files:
        done = git_apply(tree, diff.for_git(), "--verbose")
        said = done.stderr.decode(errors="replace")
        if done.returncode:
            why = _explain(diff, said, tree, build)
            raise InputError(f"The patch {patch.name} does not apply to {target}: {why}")
        for hunk, offset in re.findall(r"Hunk #(\d+) succeeded at \d+ \(offset (-?\d+) line", said):
            notes.append(f"hunk {hunk} of {diff.name} applied at an offset of {offset} lines")
    return notes


def git_apply(tree: Path, diff: str, *options: str) -> subprocess.CompletedProcess[bytes]:
    """Status 1 means that the diff does not apply, and 128 that git cannot read it."""
    return git(tree, "apply", "--whitespace=nowarn", *options, stdin=diff, statuses=(0, 1, 128))


def _explain(diff: FileDiff, stderr: str, tree: Path, build: Build) -> str:
    if diff.old and not (tree / diff.old).exists():
        namesakes = [name for name in build.sources() if Path(name).name == Path(diff.old).name]
        hint = f" It may have moved to {', '.join(namesakes[:8])}." if namesakes else ""
        return f"it has no {diff.old}.{hint}"
    if failed := re.search(r"patch failed: .*:(\d+)", stderr):
        header = next((line for line in diff.hunks if re.match(rf"@@ -{failed[1]}\b", line)), failed[1])
        why = f"the lines around the hunk {header} are not in {diff.name}."
        if not any(line[1:2] in (" ", "\t") for line in diff.hunks if line[0] in " -"):
            why += " If its indentation was lost in copying, add .diff to the pull request's address and download it."
        return why
    return stderr.strip().splitlines()[-1].removeprefix("error: ")
