"""What went wrong in a case, and whose fault an exception is."""

import contextlib
import signal
import traceback
from collections.abc import Iterator
from typing import Any

from ..replacing import is_ours

OUR_FAULT = "workbook error"  # never a finding
ENDLESS = "endless step"
_SECONDS = 5


class Fault(Exception):
    """Its `kind` holds no numbers, so that it stays the same while a case shrinks."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, detail


def crash(error: Exception, stand_in: type) -> Fault:
    """`stand_in` is the class of ours that vLLM calls."""
    frames = traceback.extract_tb(error.__traceback__)
    in_vllm = [frame for frame in frames if "/vllm/" in frame.filename]
    if not in_vllm or is_ours(error) or asks_more_of(stand_in, error):
        return Fault(OUR_FAULT, f"{type(error).__name__} in {frames[-1].name}: {error}"[:300])
    return Fault(f"{type(error).__name__} in {in_vllm[-1].name}", (str(error) or in_vllm[-1].line or "")[:300])


def asks_more_of(stand_in: type, error: BaseException) -> bool:
    """Python raises these in the caller's frame, which is vLLM's."""
    if isinstance(error, AttributeError):
        return isinstance(error.obj, stand_in) or error.obj is stand_in
    names = tuple(f"{each.__name__}." for each in stand_in.__mro__)
    return isinstance(error, TypeError) and str(error).startswith(names)


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    def give_up(*_: Any) -> None:
        raise Fault(ENDLESS)

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
