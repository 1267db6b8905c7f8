"""Which of the user's statements a frame is at."""

import itertools
import sys
import traceback
from types import CodeType, FrameType, TracebackType

# For each file that has probes: where each statement starts and ends, and its key. Inner ones come later.
spans: dict[str, list[tuple[tuple[int, int], tuple[int, int], str]]] = {}


def steps_of(entry: TracebackType | None) -> list[str]:
    """The user's statements in a traceback, from the outermost."""
    steps = []
    while entry:
        steps += _step_at(entry.tb_frame.f_code, entry.tb_lasti)
        entry = entry.tb_next
    return steps


def steps_now() -> list[str]:
    return [step for frame in reversed(callers()) for step in _step_at(frame.f_code, frame.f_lasti)]


def callers() -> list[FrameType]:
    """From the innermost."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]


def _step_at(code: CodeType, offset: int) -> list[str]:
    if code.co_filename not in spans:
        return []
    line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    place = line or 0, column or 0
    return [key for start, end, key in spans[code.co_filename] if start <= place < end][-1:]
