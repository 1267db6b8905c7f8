"""Knows which processes the script or scenario has told to stop. A server often trips over itself as it shuts down."""

import os
import signal
import sys
from pathlib import Path
from types import FrameType

from ..events import EVENTS_FILE
from ..order import MAIN_PROCESS, order


def note_signal(target: int, number: int) -> None:
    """`target` is a process or a group. What vLLM sends to its own workers does not count."""
    is_main = os.environ.get(MAIN_PROCESS) == str(os.getpid())
    if is_main and number in (signal.SIGTERM, signal.SIGINT) and target != os.getpid() and not _sent_by_vllm():
        _mark_of(abs(target)).touch()


def was_told_to_stop() -> bool:
    if EVENTS_FILE not in os.environ or os.environ.get(MAIN_PROCESS) == str(os.getpid()):
        return False
    return any(_mark_of(pid).exists() for pid in (os.getpid(), os.getppid(), os.getpgrp()))


def _mark_of(pid: int) -> Path:
    return Path(os.environ[EVENTS_FILE]).with_name(f"stopped-{pid}")


def _sent_by_vllm() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(f"{order.package}/"):
        frame = frame.f_back
    return frame is not None
