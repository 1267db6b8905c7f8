"""Hands out result folders, one run to each."""

import contextlib
import itertools
import json
from pathlib import Path

from ..errors import InputError
from ..system.locks import take
from ..system.ownership import LIST, adopt, listed, remove_ours, write_ours
from ..system.progress import short
from .result import Result

RESULT_FOLDER = "VLLM_WORKBOOK_RESULT"  # how the command line tells a notebook where to write
COMMIT = "0001-catalogued-fix.patch"
ISSUE = "issue.md"  # users keep a report under this name too, so only one that we wrote goes with a result
MARK = "# Written by vllm-workbook bundle."  # how repro.py starts, unless it is the user's own
# result.json comes first, and so goes last: it marks the others as ours.
REPLACED = (
    "result.json",
    "notebook.ipynb",
    "report.html",
    "scenario.json",
    "pr-comment.md",
    "evidence.zip",
    COMMIT,
    "logs",
    "patches",
    "script",
)
_claimed: set[Path] = set()


def reserve(wanted: Path) -> Path:
    """Take `wanted`, or `wanted-2` and so on while other runs hold it, for as long as this process lives."""
    wanted = wanted.expanduser().resolve()
    candidates = (wanted if n == 1 else wanted.with_name(f"{wanted.name}-{n}") for n in itertools.count(1))
    folder = next(candidate for candidate in candidates if _lock(candidate))
    leftovers = _leftovers(folder)
    if (folder / "summary.json").exists():  # the archive of a run of several defects is ours too
        leftovers = [path for path in leftovers if path.name != "evidence.zip"]
    if leftovers and not (_holds_a_result(folder) or listed(folder)):
        raise InputError(f"{leftovers[0]} is not from an earlier run, and would be replaced. Choose another --out.")
    return folder


def take_alone(wanted: Path) -> Path:
    """For a run that resumes from its folder, and so cannot move to another."""
    wanted = wanted.expanduser().resolve()
    if not _lock(wanted):
        raise InputError(f"Another run is writing to {wanted}. Wait for it, or choose another --out.")
    return wanted


def claim(wanted: Path, spared: Path | None = None) -> Path:
    """Reserve a folder, and empty it of earlier results. `spared` is the script that is about to run."""
    folder = reserve(wanted)
    script = folder / "repro.py"
    is_outdated = script.is_file() and _holds_a_result(folder) and script.read_bytes().startswith(MARK.encode())
    if is_outdated and not (spared and spared.resolve() == script):
        remove_ours(folder, script.name)
    remove_result(folder)
    return folder


def is_a_result(path: Path, out: Path) -> bool:
    return any(path.resolve().is_relative_to(out.resolve() / name) for name in REPLACED)


def refuse_to_replace(script: Path, out: Path) -> None:
    if is_a_result(script, out):
        raise InputError(f"{short(script)} is part of the results that this run would replace. Choose another --out.")


def files_of(folder: Path) -> dict[str, bytes]:
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != LIST]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def replace_result(folder: Path, files: dict[str, bytes], spared: Path | None = None) -> Result:
    """With the files of one that was made elsewhere."""
    folder = claim(folder, spared)
    for name, content in files.items():
        write_ours(folder, name, content)
    return Result.load(folder)


def remove_result(folder: Path) -> None:
    if "result.json" not in listed(folder):  # an earlier release wrote it, and hashed only what its verdict rests on
        with contextlib.suppress(OSError, ValueError):
            adopt(folder, Result.load(folder).files)
    remove_ours(folder, *listed(folder).keys() & {ISSUE}, *reversed(REPLACED))


def _leftovers(folder: Path) -> list[Path]:
    return [folder / name for name in REPLACED if (folder / name).exists()]


def _holds_a_result(folder: Path) -> bool:
    try:
        return {"format", "verdict", "arms"} <= set(json.loads((folder / "result.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _lock(folder: Path) -> bool:
    if folder.is_file():
        raise InputError(f"Cannot write results to {folder}: it is a file, not a folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if folder in _claimed or take(folder, wait=False) is not None:
            _claimed.add(folder)
    except OSError as error:
        raise InputError(f"Cannot write results to {folder}: {error.strerror}.") from None
    return folder in _claimed
