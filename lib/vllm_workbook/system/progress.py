"""Tells the user how slow work is going."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console

progress = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


@contextlib.contextmanager
def every(seconds: float, report: Callable[[], object], and_after: bool = True) -> Iterator[None]:
    """`and_after` reports once more when the block ends, for what came since the last time."""
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            report()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        if and_after:
            report()


def short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
