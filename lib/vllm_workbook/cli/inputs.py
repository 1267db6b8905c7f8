"""What `run` and `check` are given: a build, patches and tests."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..builds.apply import apply_patches
from ..builds.build import Build
from ..builds.patches import Patch, patch_files, read_patch, stored_names
from ..builds.pull_request import fetch_pull_request, pull_request_number
from ..builds.sources import Source, is_at_hand, obtain
from ..builds.support import caveats_of, untested
from ..builds.upstream_tree import check_tests, tidy_paths
from ..confining.kernel import require_a_kernel_that_confines
from ..errors import InputError
from ..system.git import require_git
from ..system.ownership import write_ours
from ..system.progress import progress


def must_confine(is_strangers: bool, trust: bool) -> bool:
    if is_strangers and not trust:
        require_a_kernel_that_confines()
    return is_strangers and not trust


def own_variables() -> dict[str, str]:
    """Those for vLLM may be part of the reproduction, and every report shows them anyway."""
    ours = {name: value for name, value in os.environ.items() if re.match("VLLM_(?!WORKBOOK_)", name)}
    return {name: value for name, value in ours.items() if not re.search("(KEY|TOKEN|SECRET|PASSWORD)$", name)}


def gather_patches(files: Sequence[str], pull_requests: Sequence[str]) -> list[Patch]:
    """Pull requests first, so that a file can amend one."""
    numbers = [pull_request_number(text) for text in pull_requests]
    own = [read_patch(file) for file in patch_files(files)]
    for number in numbers:
        progress.print(f"Fetching pull request {number}.")
    return [*map(fetch_pull_request, numbers), *own]


class Patched:
    """A build and the patches for it. Those that do not apply are refused as early as that can be known."""

    def __init__(self, source: Source, patches: list[Patch]) -> None:
        self.source, self.patches = source, patches
        if patches:
            require_git()
        self._tried = bool(patches) and is_at_hand(source)
        if self._tried:
            apply_patches(obtain(source), patches)

    def stock(self) -> Build:
        """Install it if need be, and say what the workbook cannot vouch for."""
        for caveat in (early := untested(str(self.source.version))):
            progress.print(f"Warning: {caveat}")
        build = obtain(self.source)
        for caveat in (each for each in caveats_of(build) if each not in early):
            progress.print(f"Warning: {caveat}")
        if not self._tried:
            apply_patches(build, self.patches)
        return build


def gather_tests(given: Sequence[str], source: Source, patches: list[Patch], has_fix: bool) -> list[str]:
    if not given:
        return []
    if not has_fix:
        raise InputError("--upstream-tests compares stock with a fix, and no fix is in play.")
    check_tests(source, patches, paths := tidy_paths(given))
    return paths


def copy_patches(patches: list[Patch], folder: Path) -> list[str]:
    """The notebook reads the copies, so it runs again from its folder and holds none of the user's paths."""
    paths = stored_names(patches)
    for patch, path in zip(patches, paths, strict=True):
        write_ours(folder, path, patch.raw)
    return paths
