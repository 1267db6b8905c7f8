"""What `run` and `check` share: taking patches in, and telling the user how it goes."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..builds.apply import apply_patches
from ..builds.patches import Patch, read_patch, stored_names
from ..builds.pull_request import fetch_pull_request, pull_request_number
from ..builds.sources import Source, is_at_hand, obtain
from ..builds.upstream_tree import check_tests, tidy_paths
from ..errors import InputError
from ..results.result import Result
from ..system.locations import progress
from ..system.ticker import every


def gather_patches(files: Sequence[str], pull_requests: Sequence[str]) -> list[Patch]:
    """Pull requests first, so that a file can amend one."""
    numbers = [pull_request_number(text) for text in pull_requests]
    own = [read_patch(Path(file)) for file in files]
    for number in numbers:
        progress.print(f"Fetching pull request {number}. This runs its code on your machine, with your rights.")
    return [*map(fetch_pull_request, numbers), *own]


def try_early(source: Source, patches: list[Patch]) -> None:
    """Refuse patches that do not apply, if that can be known without an install."""
    if patches and is_at_hand(source):
        apply_patches(obtain(source), patches)


def gather_tests(given: Sequence[str], source: Source, patches: list[Patch], has_fix: bool) -> list[str]:
    if not given:
        return []
    if not has_fix:
        raise InputError("--upstream-tests compares stock with a fix, and no fix is in play.")
    check_tests(source, patches, paths := tidy_paths(given))
    return paths


def patch_words(patches: list[Patch]) -> list[str]:
    return [word for patch in patches for word in ("--patch", patch.name)]


def copy_patches(patches: list[Patch], folder: Path) -> list[str]:
    """The notebook reads the copies, so it runs again from its folder and holds none of the user's paths."""
    paths = stored_names(patches)
    for patch, path in zip(patches, paths, strict=True):
        (folder / "patches").mkdir(exist_ok=True)
        (folder / path).write_bytes(patch.raw)
    return paths


def short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def narrated(folder: Path, prefix: str = "") -> contextlib.AbstractContextManager[None]:
    """Print the device and each arm as the notebook records them."""
    said = set[str]()

    def narrate() -> None:
        with contextlib.suppress(OSError, ValueError):
            result = Result.load(folder)
            lines = {"device": f"  on {result.environment['Device']}"} if result.environment else {}
            for arm in sorted(result.arms + result.extras + result.rechecks, key=lambda arm: arm.log):
                if arm.purpose == "round":
                    continue
                role = "extra" if arm in result.extras else arm.role
                detail = "" if arm.outcome == "healthy" else f": {arm.detail}"
                lines[arm.log] = f"  {role:<7} {arm.title} ({arm.seconds:.0f} s) -> {arm.outcome}{detail}"
            lines |= {found.logs[0]: f"  {found.summary}" for found in result.upstream_tests}
            for key in [key for key in lines if key not in said]:
                said.add(key)
                progress.print(prefix + lines[key])

    return every(0.5, narrate)
