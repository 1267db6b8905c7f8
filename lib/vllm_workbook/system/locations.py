"""Where the shipped files and the cache are."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout
from rich.console import Console

from ..errors import SetupError

PACKAGE = Path(__file__).parents[1]
# A wheel carries the two folders inside the package; a checkout has them at its top.
_ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
DATA = _ROOT / "data"
NOTEBOOKS = _ROOT / "notebooks"

progress = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


def cache_root() -> Path:
    chosen = os.environ.get("VLLM_WORKBOOK_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("vllm-workbook")


def cache_folder(*parts: str) -> Path:
    folder = cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot use the cache at {folder}: {error.strerror}. Set VLLM_WORKBOOK_CACHE.") from None
    return folder


@contextmanager
def cache_lock(name: str, waiting: str | None = None) -> Iterator[None]:
    """Hold a lock that the kernel frees when its holder dies."""
    lock = FileLock(cache_folder("locks") / f"{name}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if waiting:
            progress.print(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


EVERYTHING = "everything"
_held: dict[Path, int] = {}


def _use_lock(name: str) -> Path:
    return cache_folder("locks") / f"use-{name}.lock"


def hold(name: str = EVERYTHING) -> None:
    """Keep `clean` away from a build, and from what builds share, for as long as this process lives."""
    for path in {_use_lock(name), _use_lock(EVERYTHING)} - _held.keys():
        _held[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(_held[path], fcntl.LOCK_SH)


def let_go(name: str) -> None:
    if (descriptor := _held.pop(_use_lock(name), None)) is not None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do: forked workers share it
        os.close(descriptor)


@contextmanager
def unused(name: str) -> Iterator[bool]:
    """Whether no process holds it. If none does, none can until the block ends."""
    with _use_lock(name).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free = True
        except BlockingIOError:
            free = False
        yield free


def file_sizes(folder: Path) -> dict[int, int]:
    """Bytes on disk by inode, so that hard links can be counted once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                stat = Path(parent, name).lstat()
                sizes[stat.st_ino] = stat.st_blocks * 512
    return sizes


def made_once(kind: str, recipe: object, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for this JSON recipe. `fill` makes it, and what it leaves half-made is never used."""
    folder = cache_folder(kind) / hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
    with cache_lock(f"{kind}-{folder.name}"):
        if not folder.exists():
            partial = folder.with_suffix(".part")
            shutil.rmtree(partial, ignore_errors=True)
            fill(partial)
            partial.rename(folder)
    return folder
