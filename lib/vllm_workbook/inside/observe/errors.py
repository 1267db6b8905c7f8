"""Reports every exception that matters, as it happens: a script may send its server's output anywhere."""

import argparse
import dis
import logging
import os
import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

from ..events import ErrorSeen, Fate, FutureRead, UsageRefused, emit
from ..hooks import when_imported, wrap
from ..order import MAIN_PROCESS
from .calls import is_exiting
from .steps import steps_of
from .stopping import was_told_to_stop
from .tracebacks import FATAL

_MOST_OF_A_FATE = 100  # from one process
_UNKNOWN_KEYWORD = re.compile(
    r"unexpected keyword argument '(\w+)'|^(\w+)\n\s+unexpected keyword argument", re.I | re.M
)
_counts: Counter[str] = Counter()


def report(error: BaseException, fate: Fate, **more: Any) -> None:
    if was_told_to_stop():
        fate = "harmless"
    # A script that polls must not use up what is reported of its later exceptions.
    kind = f"{fate} {type(error).__name__}" if fate == "caught" else fate
    _counts[kind] += 1
    if _counts[kind] <= _MOST_OF_A_FATE:
        in_main = os.environ.get(MAIN_PROCESS) == str(os.getpid())
        emit(ErrorSeen(describe(error), fate, in_main, **more))


def describe(error: BaseException, with_origin: bool = True) -> dict[str, Any]:
    while type(error).__name__.endswith("ExceptionGroup"):
        error = getattr(error, "exceptions")[0]  # noqa: B009 - Python 3.10 has no such type
    frames = [(f.filename, f.lineno, f.name, f.line) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno, "<module>", (error.text or "").strip()))
    causes: list[str] = []
    cause: BaseException | None = error
    while cause and (cause := cause.__cause__) and len(causes) < 5:
        causes.append(f"{type(cause).__name__}: {str(cause)[:500]}")
    origin = error.__cause__ or error.__context__
    return {
        "causes": causes,
        "type": type(error).__name__,
        "message": str(error)[:2000],
        "frames": [
            {"file": file, "line": line or 0, "function": function, "code": code or ""}
            for file, line, function, code in frames
        ],
        "deliberate": is_deliberate(error),
        "lacking_in": _module_lacking(error),
        "unknown_keyword": _forwarded_keyword(error),
        "steps": steps_of(error.__traceback__),
        "origin": describe(origin, with_origin=False) if origin and with_origin else None,
    }


def innermost_of(error: BaseException) -> TracebackType | None:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return entry


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` made it."""
    entry = innermost_of(error)
    return entry is not None and dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _module_lacking(error: BaseException) -> str:
    """Whose object lacked the attribute, or which module could not be imported."""
    if isinstance(error, ImportError):
        return error.name or ""
    if not isinstance(error, AttributeError):
        return ""
    if isinstance(error.obj, ModuleType):
        return error.obj.__name__
    return (error.obj if isinstance(error.obj, type) else type(error.obj)).__module__


def _forwarded_keyword(error: BaseException) -> str:
    """A keyword argument that was refused, unless the function that made the call spells it out itself."""
    found = _UNKNOWN_KEYWORD.search(str(error)[:2000])
    if not (found and (innermost := innermost_of(error))):
        return ""
    name, constants = found[1] or found[2], innermost.tb_frame.f_code.co_consts
    return "" if any(isinstance(names, tuple) and name in names for names in constants) else name


def install() -> None:
    @wrap(sys, "excepthook")
    def _uncaught(show: Callable[..., None], kind: type, error: BaseException, frames: Any) -> None:
        report(error, "fatal")
        show(kind, error, frames)

    @wrap(threading, "excepthook")
    def _in_thread(show: Callable[..., None], details: Any) -> None:
        if isinstance(details.exc_value, Exception):
            report(details.exc_value, "lost")
        show(details)

    @wrap(sys, "unraisablehook")
    def _ignored(show: Callable[..., None], details: Any) -> None:
        # Python prints these itself, as when a second signal meets a server that is resetting its handlers.
        if details.exc_value is not None and was_told_to_stop():
            report(details.exc_value, "harmless")
        show(details)

    @wrap(logging.Logger, "callHandlers")
    def _logged(call: Callable[..., None], logger: logging.Logger, entry: logging.LogRecord) -> None:
        if entry.exc_info and (error := entry.exc_info[1]):
            if entry.levelno < logging.ERROR:
                report(error, "harmless")
            elif logger.name == "asyncio" and "exception was never retrieved" in str(entry.msg):
                report(error, "lost")
            elif FATAL.search(str(entry.msg)):
                report(error, "fatal")
            elif not is_exiting():
                report(error, "logged")
        call(logger, entry)

    @wrap(argparse.ArgumentParser, "error")
    def _usage(refuse: Callable[..., None], parser: argparse.ArgumentParser, message: str) -> None:
        of_vllm = any(kind.__module__.startswith("vllm.") for kind in type(parser).__mro__)
        serves = of_vllm and any("--max-model-len" in each._option_string_actions for each in _family(parser))
        in_main = os.environ.get(MAIN_PROCESS) == str(os.getpid())
        emit(UsageRefused(message, serves, in_main))
        refuse(parser, message)

    when_imported("multiprocessing.process", _report_workers)
    when_imported("concurrent.futures._base", _report_futures)


def _family(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    groups = [action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return [parser, *(child for group in groups for child in group.values())]


def _report_workers(module: ModuleType) -> None:
    @wrap(module.BaseProcess, "run")
    def _(run: Callable[..., None], process: Any) -> None:
        try:
            run(process)
        except Exception as error:
            report(error, "lost")
            raise


def _report_futures(module: ModuleType) -> None:
    @wrap(module.Future, "set_exception")
    def _(set_exception: Callable[..., None], future: Any, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            report(error, "future", key=f"{os.getpid()}/{id(future)}")
        set_exception(future, error)

    def read(method: Callable[..., Any], future: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(future, *args, **kwargs)
        finally:
            if future._exception and _counts["future"] <= 2 * _MOST_OF_A_FATE:
                emit(FutureRead(f"{os.getpid()}/{id(future)}"))

    for name in ("result", "exception"):
        wrap(module.Future, name)(read)
