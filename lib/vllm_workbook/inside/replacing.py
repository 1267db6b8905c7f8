"""The one way in which the workbook changes vLLM, torch or Triton, and refuses what a build has broken."""

import functools
import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from .events import HookFailed, Overridden, SeamUsed, StandInUsed, disclose
from .hooks import passed_on, when_imported
from .order import is_installed, order
from .seams import SEAMS, Part, Seam

Replacement = Callable[..., Any]  # gets the original, and then the call's arguments

_OURS = f"{Path(__file__).parent}/"
call_counts: Counter[Seam] = Counter()  # in this process
_misfits: dict[Seam, str] = {}  # seen in this process. The host has read vLLM's source for the others.


class BrokenPart(Exception):
    """The run needs a part of the workbook that does not fit this build."""


def replace(
    seam: Seam, replacement: Replacement, *, on: Any = None, binding: Callable[[Any], Any] | None = None
) -> Callable[[], None]:
    """Put `replacement` in the seam's place, now or once its module is imported.

    If the seam's parameters are not the known ones, each call to it is refused. If it is gone, `require` refuses.

    Args:
        seam: From `seams.py`.
        replacement: Gets the original, and then the call's arguments.
        on: One object to change, in place of its class.
        binding: `staticmethod` or `property`, where the original does not show that.

    Returns:
        A function that puts the original back.
    """
    *path, name = seam.name.split(".")
    changed: list[tuple[Any, Any]] = []

    def change(owner: Any) -> None:
        stored: Any = getattr(owner, name, None) if on is not None else inspect.getattr_static(owner, name, None)
        if stored is None and not (seam.is_added or seam.is_op):
            _note_absence(seam)
            return
        is_bound = isinstance(stored, staticmethod | classmethod)
        original = stored.__func__ if is_bound else stored
        if seam.parameters is not None and not seam.is_op and on is None and (why := seam.misfit(_names(original))):
            _misfits[seam] = why
        guarded = _guarded(seam, replacement, original)
        bind: Any = binding or (type(stored) if is_bound else None)
        changed.append((owner, vars(owner).get(name)))
        setattr(owner, name, bind(guarded) if bind else guarded)

    def change_within(module: Any) -> None:
        owner = module
        for step in path[1:] if seam.is_op else path:
            owner = getattr(owner, step) if seam.is_op else inspect.getattr_static(owner, step, None)
        if owner is None:
            _note_absence(seam)
        else:
            change(owner)

    def undo() -> None:
        for owner, stored in changed:
            if stored is None:
                delattr(owner, name)
            else:
                setattr(owner, name, stored)

    if on is not None:
        change(on)
    else:
        for module in ("torch",) if seam.is_op else seam.modules:
            when_imported(module, change_within)
    return undo


def instead(function: Callable[..., Any]) -> Replacement:
    """A replacement that has no use for the original."""

    def call(_original: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


def why_broken(part: Part) -> str | None:
    """An op does not count: it is refused when it is called."""
    return next(filter(None, (_misfit_of(seam) for seam in SEAMS if seam.part is part and not seam.is_op)), None)


def require(*parts: Part) -> None:
    """Say that the run needs these. If the build has broken one, the run ends here and has no verdict."""
    for part in parts:
        if why := why_broken(part):
            _refuse(part, why)


def require_call(seam: Seam) -> None:
    """For a seam that vLLM should have called by now. It may keep a name, and no longer use it."""
    if not call_counts[seam]:
        _refuse(seam.part, f"vLLM no longer calls {seam}")


def calling_module() -> str:
    """The module that called a replacement."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


def is_ours(error: BaseException) -> bool:
    """Whether the workbook's code raised it, or a library that this called for its own ends."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = frame.f_code.co_filename
        if file.startswith(_OURS):
            return frame.f_code is not passed_on.__code__
        if file.startswith(f"{order.package}/") or not (is_installed(file) or file.startswith("<")):
            return False
    return False


def _guarded(seam: Seam, replacement: Replacement, original: Any) -> Callable[..., Any]:
    call_original, why = functools.partial(passed_on, original), _misfit_of(seam)
    is_finalizing = sys.is_finalizing

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if is_finalizing() and original:  # Python is clearing the globals that a replacement would use
            return original(*args, **kwargs)
        if why:
            _refuse(seam.part, why)
        call_counts[seam] += 1
        if call_counts[seam] == 1:
            _report_use(seam)
        try:
            return replacement(call_original, *args, **kwargs)
        except Exception as error:
            # vLLM or the script may swallow it, or turn it into something that looks like a symptom.
            if is_ours(error) and not isinstance(error, BrokenPart):
                disclose(HookFailed(f"{seam} ({type(error).__name__}: {str(error)[:300]})"))
            raise

    return functools.wraps(original)(guarded) if inspect.isroutine(original) else guarded


def _names(function: Callable[..., Any]) -> list[str]:
    """With the stars of *args and **kwargs, and without defaults or annotations."""
    parameters = inspect.signature(function).parameters.values()
    return [str(each.replace(default=each.empty, annotation=each.empty)) for each in parameters]


def _note_absence(seam: Seam) -> None:
    # One that has several homes is absent from all but one, and the host has looked in each.
    if len(seam.modules) == 1 and seam.successor is None and seam.is_expected_in(order.version):
        _misfits[seam] = f"{seam} is gone"


def _misfit_of(seam: Seam) -> str | None:
    return order.misfits.get(str(seam)) or _misfits.get(seam)


def _report_use(seam: Seam) -> None:
    disclose(SeamUsed(str(seam)))
    if seam.stand_in:
        disclose(StandInUsed(seam.stand_in))
    if seam.override:
        disclose(Overridden(seam.override))


def _refuse(part: Part, why: str) -> NoReturn:
    message = f"the workbook's support for {part.value} does not fit this build: {why}"
    disclose(HookFailed(message))
    raise BrokenPart(message)
