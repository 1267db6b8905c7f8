"""What a run is judged against."""

from dataclasses import dataclass
from typing import Any, Literal

from .expectations import Symptom

TIMEOUT = "timeout"  # as a script's symptom, means a hang


@dataclass(frozen=True)
class Question:
    is_script: bool = True
    symptom: Symptom | str | None = None  # a script's is a regular expression, or None for any failure
    expected: Any = None  # of a scenario
    device: str = "cpu"
    patched: frozenset[str] = frozenset()  # the files that the fix changes
    options: frozenset[str] = frozenset()  # the keywords and strings in its code, and its arguments
    is_shell: bool = False
    server: Literal["its own", "with a client", "alone"] = "its own"  # the other two come from --serve
    has_replies: bool = False
