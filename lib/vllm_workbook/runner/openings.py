"""Which of some files any process opens. The kernel tells, so this also sees what bash and curl read."""

import contextlib
import ctypes
import os
import select
import struct
from collections.abc import Iterator
from pathlib import Path

_IN_OPEN = 0x20
_ONCE = _IN_OPEN | 0x80000000  # each file then gives two events at most: its opening, and the end of its watch
_EVENT = struct.Struct("iIII")


@contextlib.contextmanager
def opened_among(folder: Path, names: list[str]) -> Iterator[list[str]]:
    """The list is filled when the block ends."""
    opened: list[str] = []
    files = [name for name in dict.fromkeys(names) if (folder / name).is_file()]
    if not files:
        yield opened
        return
    libc = ctypes.CDLL(None, use_errno=True)
    with os.fdopen(_checked(libc.inotify_init1(os.O_CLOEXEC)), "rb", buffering=0) as events:
        watches = {
            _checked(libc.inotify_add_watch(events.fileno(), bytes(folder / name), _ONCE)): name for name in files
        }
        yield opened
        if select.select([events], [], [], 0)[0]:
            seen = _EVENT.iter_unpack(events.read(2 * len(watches) * _EVENT.size))
            opened += [watches[watch] for watch, mask, _, _ in seen if mask & _IN_OPEN]


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), f"inotify: {os.strerror(number)}")
    return result
