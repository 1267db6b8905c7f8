"""Reports the files that a run reads and an earlier run may have written, and those beside a script."""

import hashlib
import importlib.machinery
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..events import FileBorrowed, NeighbourRead, Refused, emit
from ..hooks import wrap
from ..order import BEGINNINGS, order

SCRIPT_FOLDER = "WORKBOOK_SCRIPT_FOLDER"
_MOST_FILES = 1000
_LARGEST_HASHED = 2**26


def install() -> None:
    if BEGINNINGS not in os.environ:
        return
    first_run, this_run = map(int, os.environ[BEGINNINGS].split())
    beside = os.environ.get(SCRIPT_FOLDER)
    installed = [f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", order.package, order.site, *order.caches]
    passed_over = tuple(f"{folder}/" for folder in ["/proc", "/sys", "/dev", *installed])
    seen: set[str] = set()

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event not in ("open", "sqlite3.connect") or not isinstance(details[0], (str, Path)):
            return
        name = os.path.abspath(details[0])  # noqa: PTH100
        if name in seen or name.startswith(passed_over) or name.endswith(".pyc") or len(seen) > _MOST_FILES:
            return
        flags = details[2] if event == "open" else os.O_RDWR
        if order.is_confined and _is_out_of_reach(name, creates=bool(flags & os.O_CREAT)):
            seen.add(name)
            emit(Refused(f"the file {name}"))
            return
        if flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY:
            return
        seen.add(name)
        if flags & os.O_TRUNC or flags & os.O_ACCMODE == os.O_WRONLY:  # what is first written is the run's own
            return
        try:
            state = Path(name).stat()
            if stat.S_ISREG(state.st_mode) and state.st_size and first_run < state.st_ctime_ns < this_run:
                emit(FileBorrowed(name, _digest(Path(name), state)))
            elif beside and name.startswith(f"{beside}/") and state.st_ctime_ns <= first_run:
                emit(NeighbourRead(name.removeprefix(f"{beside}/")))
        except OSError:
            pass  # the run's own open says what is wrong

    sys.addaudithook(audit)

    @wrap(importlib.machinery.SourceFileLoader, "get_code")
    def _(get_code: Callable[..., Any], loader: Any, module: str) -> Any:
        audit("open", (loader.path, "r", os.O_RDONLY))  # with bytecode at hand, Python never opens the source
        return get_code(loader, module)


def _is_out_of_reach(name: str, creates: bool) -> bool:
    """Only opening tells, since a confined process can still see that a file is there."""
    nearest = os.fsencode(
        Path(name).parent if creates and not Path(name).exists() else name
    )  # the hook passes over bytes
    try:
        os.close(os.open(nearest, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _digest(path: Path, state: os.stat_result) -> str:
    content = path.read_bytes() if state.st_size <= _LARGEST_HASHED else str(state.st_ctime_ns).encode()
    return hashlib.sha256(content).hexdigest()[:16]
