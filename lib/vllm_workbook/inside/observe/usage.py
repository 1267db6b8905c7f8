"""Under --watch, lists each file that a run uses, at once. The watch then tells a user's save from the run's own."""

import json
import os
from pathlib import Path
from typing import Any

from ..order import USED_FILES

CHANGES = ("os.remove", "os.rename")
_listed: set[tuple[str, str]] = set()


def note_change(details: tuple[Any, ...], passed_over: tuple[str, ...]) -> None:
    """Of one of the `CHANGES`. A path under a folder's descriptor is not ours to resolve."""
    if all(each in (None, -1) for each in details if not isinstance(each, (str, bytes, Path))):
        for name in (os.path.abspath(each) for each in details if isinstance(each, (str, Path))):  # noqa: PTH100
            if not name.startswith(passed_over):
                _list(name, "written")


def note_opening(name: str, flags: int, this_run: int) -> None:
    """A file that changed while the run went on is "new": either of them may have written it."""
    path = Path(name)
    try:
        if path.is_dir():
            _list(name, "listed")
        elif flags & os.O_ACCMODE != os.O_RDONLY:
            _list(name, "written")
        else:
            _list(name, "new" if path.exists() and path.stat().st_ctime_ns >= this_run else "read")
    except OSError:
        pass  # the run's own open says what is wrong


def _list(name: str, how: str) -> None:
    if (name, how) not in _listed:
        _listed.add((name, how))
        with Path(os.environ[USED_FILES]).open("a") as listing:
            listing.write(json.dumps([name, how]) + "\n")
