"""Gets the probes into the user's code, whichever way Python comes to run it."""

import ast
import builtins
import importlib.machinery
import logging
import os
import pprint
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..events import Outlined, Printed, SymptomPrinted, disclose, emit
from ..hooks import passed_on, when_imported, wrap
from ..observe.steps import callers, spans, steps_now
from ..order import FOLLOWED, SYMPTOM, is_installed, order
from . import recording
from .probes import Probes

_MOST_LINES = 300
_GO_BETWEENS = (str(Path(__file__).parents[1]), *(module.__file__ or "" for module in (logging, pprint)))


def install() -> None:
    """In every process of a run, since a function with probes may be sent to any of them."""
    vars(builtins).update({f"__workbook_{name}__": probe for name, probe in recording.PROBES.items()})
    if FOLLOWED not in os.environ:
        return

    @wrap(importlib.machinery.SourceFileLoader, "get_code")
    def _imported(get_code: Callable[..., Any], loader: Any, module: str) -> Any:
        code = get_code(loader, module)
        is_own = _is_own(loader.path) and module.partition(".")[0] not in ("vllm", "vllm_workbook")
        return compiled(Path(loader.path).read_bytes(), loader.path) if is_own else code

    pid = os.getpid()

    @wrap(os, "_exit")
    def _exits(leave: Callable[..., None], status: int) -> None:
        file = sys._getframe(2).f_code.co_filename
        # A worker that vLLM has forked still has the script's frames, and its end is not the script's.
        if file in spans or (os.getpid() == pid and file.startswith(f"{order.package}/")):
            recording.exits(steps_now(), status, by_vllm=file not in spans)
            recording.leaving()
        leave(status)

    _follow_spawned()
    when_imported("_pytest.assertion.rewrite", _follow_tests)
    for stream in (sys.stdout, sys.stderr):
        _note_own_lines(stream)
        if symptom := os.environ.get(SYMPTOM):
            _watch_output(stream, re.compile(symptom))


def compiled(source: str | bytes, path: str, name: str = "") -> CodeType:
    """`name` is for a program that has no file."""
    tree = passed_on(compile, source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    if FOLLOWED in os.environ:
        _add_probes(tree, path, name)
    return passed_on(compile, tree, path, "exec", dont_inherit=True)  # type: ignore[no-any-return]


def run_children_with_probes() -> None:
    """Python compiles a child's main program before any hook could, so the child starts again, through us."""
    first = sys.argv[0]
    if first in ("", "-", "-c"):  # libraries start helpers in this way too
        is_own = _parent_is_a_shell() and not sys.flags.inspect
    else:
        is_own = Path(first).is_file() and _is_own(os.path.abspath(first))  # noqa: PTH100 - a link keeps its name
    if is_own and FOLLOWED in os.environ:
        start = len(sys.orig_argv) - len(sys.argv) - (first == "-c") + (first == "")
        words = sys.orig_argv[start:] or ["-"]
        if first != "-c" or words[0] == "-c":
            os.execv(sys.executable, [*sys.orig_argv[:start], "-m", "vllm_workbook.inside.script.child", *words])


def _parent_is_a_shell() -> bool:
    try:
        return Path(f"/proc/{os.getppid()}/comm").read_text() == "bash\n"
    except OSError:  # it has ended
        return False


def _is_own(path: str) -> bool:
    folder = Path(os.environ.get(FOLLOWED, "/\0")).parent
    return path.startswith(f"{folder}/") and not (is_installed(path) or path.startswith(tuple(order.caches)))


def _add_probes(tree: ast.Module, path: str, name: str = "") -> None:
    script = Path(os.environ[FOLLOWED])
    is_the_script = bool(name) or path == str(script) or script.suffix != ".py"
    probes = Probes(tree, name or os.path.relpath(path, script.parent), is_the_script)
    spans[path] = probes.spans
    recording.statuses.update(probes.statuses)
    emit(Outlined(probes.steps))


def _follow_spawned() -> None:
    @wrap(runpy, "_get_code_from_file")
    def _(read: Callable[..., Any], *args: Any) -> Any:
        found, path = read(*args), os.path.abspath(args[-1])  # noqa: PTH100
        if not _is_own(path):
            return found
        code = compiled(Path(path).read_bytes(), path)
        return (code, *found[1:]) if isinstance(found, tuple) else code


def _follow_tests(rewriting: ModuleType) -> None:
    @wrap(rewriting, "rewrite_asserts")
    def _rewritten(rewrite: Callable[..., None], tree: ast.Module, source: bytes, path: str, *args: Any) -> None:
        if _is_own(path):
            _add_probes(tree, path)
        rewrite(tree, source, path, *args)

    @wrap(rewriting, "_read_pyc")
    def _cached(read: Callable[..., Any], source: Path, *args: Any) -> Any:
        return None if _is_own(str(source)) else read(source, *args)


def _note_own_lines(stream: Any) -> None:
    """Lines that reach the stream straight from the script, or through the standard library alone."""
    line, count = "", 0

    @wrap(stream, "write")
    def _(write: Callable[[str], int], text: str) -> int:
        nonlocal line, count
        written = write(text)
        files = (frame.f_code.co_filename for frame in callers())
        if count < _MOST_LINES and next((file for file in files if not file.startswith(_GO_BETWEENS)), "") in spans:
            *whole, line = (line[-2000:] + text).split("\n")
            for each in filter(str.strip, whole):
                count += 1
                emit(Printed(each[:500] if count < _MOST_LINES else "[... and more ...]"))
        return written


def _watch_output(stream: Any, symptom: re.Pattern[str]) -> None:
    line = ""

    @wrap(stream, "write")
    def _(write: Callable[[str], int], text: str) -> int:
        nonlocal line
        written = write(text)
        *whole, line = (line[-2000:] + text).split("\n")
        if found := next(filter(None, map(symptom.search, whole)), None):
            files = [frame.f_code.co_filename for frame in callers()]
            if not any(file.startswith(f"{order.package}/") for file in files):
                disclose(SymptomPrinted(tuple(steps_now()), found[0][:200]))
        return written
