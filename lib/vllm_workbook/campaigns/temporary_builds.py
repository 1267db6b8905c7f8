"""Builds that are installed for a few runs and removed again, within a disk budget."""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..builds.install import NEEDED_BYTES, READY, Official, build_folder, install, is_installed
from ..errors import InputError
from ..system.files import file_sizes
from ..system.locations import cache_folder, cache_root
from ..system.locks import let_go, unused
from ..system.progress import progress


class TemporaryBuilds:
    """`owner` is the run's output folder, so that a run which resumes knows what the killed one installed.

    The downloads are kept apart from the cache's own, or removing a build would free nothing.
    """

    def __init__(self, owner: Path, gigabytes: float) -> None:
        self._downloads = cache_root() / "loans" / hashlib.sha256(bytes(owner)).hexdigest()[:16]
        self._budget = gigabytes * 1e9

    def check(self, releases: Sequence[Official]) -> None:
        missing = [release for release in releases if not is_installed(release)]
        if missing and self._budget < NEEDED_BYTES:
            need = f"{NEEDED_BYTES / 1e9:.0f} GB"
            raise InputError(f"vLLM {missing[0]} is not installed and takes up to {need}, which is more than --disk.")

    @contextlib.contextmanager
    def build(self, release: Official) -> Iterator[None]:
        """It stays until another is needed, since neighbouring commits borrow from one release."""
        if not is_installed(release):
            self.check([release])
            self._make_room()
        try:
            install(release, self._downloads)
            yield
        finally:
            let_go(build_folder(release).name)

    def settle(self) -> None:
        self._remove_builds()
        shutil.rmtree(self._downloads, ignore_errors=True)

    def _ours(self) -> list[Path]:
        markers = cache_root().glob(f"builds/*/{READY}")
        return [marker.parent for marker in markers if marker.read_text() == self._downloads.name]

    def _remove_builds(self) -> None:
        removed = self._downloads / "removed"
        for folder in self._ours():
            with unused(folder.name) as free:
                if free:
                    removed.mkdir(parents=True, exist_ok=True)
                    # In one step, so that a kill leaves no half-removed build that is no longer known as ours.
                    folder.rename(tempfile.mkdtemp(dir=removed))
                else:
                    progress.print(f"Kept the build {folder.name}: another run or an open notebook is using it.")
        shutil.rmtree(removed, ignore_errors=True)

    def _make_room(self) -> None:
        """Downloads are kept for the next release, which may share its torch, for as long as they fit."""
        self._remove_builds()
        taken = sum(file_sizes(self._downloads).values())
        if taken + NEEDED_BYTES > self._budget or shutil.disk_usage(cache_folder()).free < NEEDED_BYTES:
            shutil.rmtree(self._downloads, ignore_errors=True)
