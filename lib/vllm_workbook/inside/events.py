"""Reports from any of an arm's processes, written at once so that they survive a crash."""

import json
import os
from typing import Any

EVENTS_FILE = "WORKBOOK_EVENTS"


def emit(kind: str, data: Any) -> None:
    path = os.environ.get(EVENTS_FILE)
    if path is None:
        return
    line = json.dumps([kind, data]) + "\n"
    # One appending write keeps the lines of different workers apart.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def record(name: str, value: Any) -> None:
    """Append a JSON value to the arm's `records[name]`, which is kept even if the scenario then raises."""
    emit("record", [name, value])


def precondition(claim: str, held: object) -> None:
    """Say whether the trigger was reached. A healthy run that never reached it proves nothing."""
    emit("precondition", [claim, bool(held)])
