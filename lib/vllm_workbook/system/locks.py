"""Locks between processes. The kernel frees each one when its holder dies."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from .locations import cache_folder
from .progress import progress

EVERYTHING = "everything"
_held: dict[Path, int | None] = {}


def take(path: Path, *, wait: bool, shared: bool = False) -> int | None:
    """Lock a file or a folder, and give its descriptor. None if another process has it, and we do not wait."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:
        if not path.is_dir():  # some network file systems cannot lock a folder
            raise
    return descriptor


def _release(descriptor: int | None) -> None:
    if descriptor is not None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do: forked workers share it
        os.close(descriptor)


@contextlib.contextmanager
def cache_lock(name: str, waiting: str | None = None) -> Iterator[None]:
    """Be the only process that makes this entry of the cache. `waiting` is printed if another is at it."""
    path = cache_folder("locks") / f"{name}.lock"
    descriptor = take(path, wait=False)
    if descriptor is None:
        if waiting:
            progress.print(waiting)
        descriptor = take(path, wait=True)
    try:
        yield
    finally:
        _release(descriptor)


def _use_lock(name: str) -> Path:
    return cache_folder("locks") / f"use-{name}.lock"


def hold(name: str = EVERYTHING) -> None:
    """Keep `clean` away from a build, and from what builds share, for as long as this process lives."""
    for path in {_use_lock(name), _use_lock(EVERYTHING)} - _held.keys():
        _held[path] = take(path, wait=True, shared=True)


def let_go(name: str) -> None:
    _release(_held.pop(_use_lock(name), None))


@contextlib.contextmanager
def unused(name: str) -> Iterator[bool]:
    """Whether no process holds it. If none does, none can until the block ends."""
    descriptor = take(_use_lock(name), wait=False)
    try:
        yield descriptor is not None
    finally:
        _release(descriptor)
