"""Installs a release into the cache, once."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import date, timedelta
from pathlib import Path

from ..errors import SetupError
from ..system.files import sha256_of
from ..system.locations import DATA, cache_folder, cache_root
from ..system.locks import cache_lock, hold
from ..system.progress import every, progress
from .commit_wheels import FACTS, CommitWheel, Facts
from .likeness import fingerprint_of_wheel, most_like
from .record import differences
from .releases import Release, has_upload_times, known_releases
from .requirements import python_for_builds, why_no_wheels
from .uv import uv

NEEDED_BYTES = 11 * 10**9
READY = "ready"  # written last, so a folder without it is an interrupted install
NEWEST_DEPENDENCIES = "newest-dependencies"  # marks a build that no date or lock held back

Official = Release | CommitWheel


def lock_file(release: Release) -> Path | None:
    path = DATA / "locks" / f"{release}.txt"
    return path if path.exists() else None


def locked_releases() -> list[Release]:
    return [release for release in known_releases() if lock_file(release)]


def cuda_of(release: Release) -> int:
    """The major version of CUDA that a locked release's torch was built for."""
    lock = (DATA / "locks" / f"{release}.txt").read_text()
    return int(re.findall(r"^nvidia-cuda-runtime(?:-cu\d+)?==(\d+)", lock, re.MULTILINE)[0])


def build_folder(release: Official) -> Path:
    """Named after the lock too, so that a workbook with another lock never uses or removes this build."""
    if isinstance(release, CommitWheel):
        return release.folder
    lock = lock_file(release)
    suffix = hashlib.sha256(lock.read_bytes()).hexdigest()[:8] if lock else "unlocked"
    return cache_root() / "builds" / f"{release}-{suffix}"


def is_installed(release: Official) -> bool:
    folder = build_folder(release)
    return (folder / READY).exists() and (folder / "bin/python").exists()


def package_in(folder: Path) -> Path:
    return next(folder.glob("lib/python3*/site-packages")) / "vllm"


def install(release: Official, downloads: Path | None = None) -> Path:
    """A temporary build has a folder of its own for `downloads`, and its marker names that."""
    folder = build_folder(release)
    hold(folder.name)
    if is_installed(release):
        return folder
    if why := why_no_wheels(release.version):
        raise SetupError(f"vLLM {release} cannot be installed here: {why}.")
    with cache_lock(folder.name, waiting=f"Waiting for the install of vLLM {release}"):
        if is_installed(release):
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        _check_space(release, cache_folder("builds"))
        try:
            with _announced(f"Installing vLLM {release}"):
                _fill(folder, release, downloads)
                if differences(package_in(folder)):
                    # An edit to an earlier build reached uv's cache through a hard link.
                    uv("cache", "clean", "vllm", downloads=downloads)
                    shutil.rmtree(folder)
                    _fill(folder, release, downloads)
            os.sync()  # the marker must not reach the disk before the files do
            (folder / READY).write_text(downloads.name if downloads else "")
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, (SetupError, OSError)):
                raise SetupError(f"Could not install vLLM {release}: {error}") from None
            raise
    return folder


def _check_space(release: Official, where: Path) -> None:
    free = shutil.disk_usage(where).free
    if free < NEEDED_BYTES:
        raise SetupError(
            f"Installing vLLM {release} takes up to {NEEDED_BYTES / 1e9:.0f} GB, and {where} has "
            f"{free / 1e9:.1f} GB free. Free some space, or set VLLM_WORKBOOK_CACHE to a larger disk."
        )


def _fill(folder: Path, release: Official, downloads: Path | None) -> None:
    try:
        uv("venv", "--python", python_for_builds(), folder)
    except SetupError as error:
        raise SetupError(f"it needs Python 3.11 to 3.13. Put one on PATH. {error}") from None

    def pip_install(*what: str | Path) -> None:
        if downloads is None:  # the few runs of a temporary build import too little to repay it
            what += ("--compile-bytecode",)
        uv(
            "pip",
            "install",
            "--python",
            folder / "bin/python",
            *what,
            show_progress=sys.stderr.isatty(),
            downloads=downloads,
        )

    def install_as_of(day: date, nearest: Release, *what: str | Path) -> None:
        week_after = day + timedelta(days=8)
        if week_after < date.today() and has_upload_times(nearest):
            pip_install("--exclude-newer", week_after.isoformat(), *what)
        else:
            (folder / NEWEST_DEPENDENCIES).touch()
            pip_install(*what)

    if isinstance(release, CommitWheel):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            file = release.fetch(Path(scratch))
            built, nearest = _look_into(file)
            install_as_of(max(built, nearest.published), nearest, file)
            facts = Facts(stated=release.stated, sha256=sha256_of(file), nearest=str(nearest))
        (folder / FACTS).write_text(facts.model_dump_json())
    elif lock := lock_file(release):
        pip_install("--require-hashes", "--no-deps", "--requirements", lock)
    else:
        install_as_of(release.published, release, "--only-binary", "vllm", f"vllm=={release}")


def _look_into(wheel: Path) -> tuple[date, Release]:
    """When it was built, and the release that it is most like."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            about = [each for each in archive.infolist() if re.fullmatch(r"vllm-[^/]+\.dist-info/\w+", each.filename)]
            archive.extractall(wheel.parent, about)
        built = max(date(*each.date_time[:3]) for each in about)
    except (zipfile.BadZipFile, ValueError):
        raise SetupError(f"{wheel.name} is not a wheel of vLLM, or is damaged.") from None
    before_then = [release for release in known_releases() if release.published <= built]
    return built, most_like(fingerprint_of_wheel(wheel.parent)) or (before_then or known_releases())[-1]


@contextmanager
def _announced(task: str) -> Iterator[None]:
    """On a terminal uv draws its own bars. In a log or a notebook, print a line now and then."""
    progress.print(f"{task}: up to {NEEDED_BYTES / 1e9:.0f} GB and a few minutes, once.")
    started, root = time.monotonic(), cache_folder()
    free = shutil.disk_usage(root).free

    def tick() -> None:
        written = max(0, free - shutil.disk_usage(root).free) / 1e9
        progress.print(f"  {time.monotonic() - started:.0f} s, about {written:.1f} GB written")

    with nullcontext() if sys.stderr.isatty() else every(20, tick, and_after=False):
        yield
    progress.print(f"  done in {time.monotonic() - started:.0f} s")
