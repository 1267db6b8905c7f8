"""Reports the files that a run reads and an earlier run may have written, and those beside a script."""

import hashlib
import importlib.machinery
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..events import EVENTS_FILE, FileBorrowed, LogRead, LogWritten, NeighbourRead, Refused, disclose, emit
from ..hooks import wrap
from ..order import BEGINNINGS, USED_FILES, is_installed, order
from . import usage
from .steps import callers

SCRIPT_FOLDER = "WORKBOOK_SCRIPT_FOLDER"
_READS = ("open", "sqlite3.connect", "os.listdir", "os.scandir")
_MOST_FILES = 1000
_LARGEST_HASHED = 2**26


def install() -> None:
    if BEGINNINGS not in os.environ:
        return
    first_run, this_run = map(int, os.environ[BEGINNINGS].split())
    beside = os.environ.get(SCRIPT_FOLDER)
    installed = [f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", order.package, order.site, *order.caches]
    passed_over = tuple(f"{folder}/" for folder in ["/proc", "/sys", "/dev", *installed])
    ours = (os.environ.get(EVENTS_FILE), os.environ.get(USED_FILES))
    seen: set[str] = set()
    logs: set[str] = set()

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event in usage.CHANGES and USED_FILES in os.environ:
            usage.note_change(details, passed_over)
        if event not in _READS or not isinstance(details[0], (str, Path)):
            return
        name = os.path.abspath(details[0])  # noqa: PTH100
        if name.startswith(passed_over) or name.endswith(".pyc") or name in ours:
            return
        flags = details[2] if event == "open" else os.O_RDWR
        if USED_FILES in os.environ and (not event.startswith("os.") or _is_the_scripts_doing()):
            usage.note_opening(name, flags, this_run)
        if len(seen) > _MOST_FILES:
            return
        appends = flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
        if name in (seen if appends else logs):
            disclose(LogRead(name))
        if name in seen or (event.startswith("os.") and not _is_the_scripts_doing()):
            return
        if order.is_confined and _is_out_of_reach(name, creates=bool(flags & os.O_CREAT)):
            seen.add(name)
            emit(Refused(f"the file {name}"))
            return
        if appends:
            logs.add(name)
            disclose(LogWritten(name))
            return
        seen.add(name)
        if flags & os.O_TRUNC or flags & os.O_ACCMODE == os.O_WRONLY:  # what is first written is the run's own
            return
        try:
            state = Path(name).stat()
            if stat.S_ISREG(state.st_mode) and state.st_size and first_run < state.st_ctime_ns < this_run:
                emit(FileBorrowed(name, _digest(Path(name), state)))
            elif stat.S_ISDIR(state.st_mode):
                if event != "open" and first_run < state.st_ctime_ns < this_run:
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


def _is_the_scripts_doing() -> bool:
    """Imports and pytest list many folders, to no effect."""
    files = (frame.f_code.co_filename for frame in callers()[2:])
    helpers = ("<frozen os>", "/pathlib", "/glob.py", "/shutil.py")
    caller = next(file for file in files if not any(helper in file for helper in helpers))
    return not (is_installed(caller) or caller.startswith("<frozen") or "/vllm_workbook/" in caller)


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
    if stat.S_ISDIR(state.st_mode):
        return hashlib.sha256(repr(sorted(os.listdir(bytes(path)))).encode()).hexdigest()[:16]  # noqa: PTH208
    content = path.read_bytes() if state.st_size <= _LARGEST_HASHED else str(state.st_ctime_ns).encode()
    return hashlib.sha256(content).hexdigest()[:16]
