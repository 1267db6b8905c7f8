"""Reports what a script does with its own checks: whether any ran, what it caught, and where it asked for a GPU."""

import ast
import builtins
import functools
import re
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

from ..events import CheckSeen, ChecksFound, GpuGuard, TakenAway, TestReplaced, emit
from ..hooks import when_imported, wrap
from ..observe.calls import await_call
from ..observe.errors import report
from ..observe.lines import call_at
from ..order import order

ASKS_FOR_GPU = re.compile(r"cuda\.is_available|device_count\(|\.is_cuda(_alike)?\(|_gpus?\(\)")
_EXITS = re.compile(r"(\w+\.)?(_?exit|quit|abort)")
_CHECKS = re.compile(r"(\w+\.)*(assert\w*|fail|raise_for_status|check_\w+|main)")
_IS_FLOW = re.compile("^(SystemExit|Stop|KeyboardInterrupt|AttributeError|IndexError|KeyError)")
_ASIDES = re.compile(r"print|(torch|gc|logging|logger|warnings)\..*")


@functools.cache
def _tell(state: Literal["due", "passed", "failed", "always true"], line: int) -> None:
    emit(CheckSeen(state, line))


def _caught(is_broad: bool) -> None:
    error = sys.exc_info()[1]
    if isinstance(error, Exception):
        report(error, "caught", is_broad=is_broad)
        await_call()


def _guarded(line: int) -> None:
    emit(GpuGuard(line))
    await_call()


def _called_names(nodes: list[ast.stmt]) -> list[str]:
    return [ast.unparse(part.func) for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call)]


def _has(nodes: list[ast.stmt], *kinds: type) -> bool:
    return any(isinstance(part, kinds) for node in nodes for part in ast.walk(node))


def _leaves(nodes: list[ast.stmt]) -> bool:
    return _has(nodes, ast.Raise, ast.Return) or any(map(_EXITS.fullmatch, _called_names(nodes)))


def _is_gpu_guard(node: ast.If) -> bool:
    """Whether the lack of a GPU changes what is tried, and not only where a tensor goes or what is printed."""
    branches = node.body + node.orelse
    gives_up = any(isinstance(each, ast.Return) and not _is_a_name_of_a_device(each.value) for each in branches)
    does_work = not all(map(_ASIDES.fullmatch, _called_names(branches)))
    return bool(ASKS_FOR_GPU.search(ast.unparse(node.test))) and (
        gives_up or does_work or _has(branches, ast.Raise, ast.Assert)
    )


def _is_a_name_of_a_device(value: ast.expr | None) -> bool:
    return value is not None and bool(re.search("cpu|cuda", ast.unparse(value)))


def _is_real_assert(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant)


def _probe(node: ast.stmt | ast.ExceptHandler, state: str) -> ast.stmt:
    return call_at(node, "__workbook_tell__", state, node.lineno)


class _Probes(ast.NodeTransformer):
    def __init__(self) -> None:
        self.asserts = 0  # that a healthy run is meant to pass through
        self._in_handler = 0

    def visit_Assert(self, node: ast.Assert) -> Any:
        if isinstance(node.test, ast.Tuple) and node.test.elts:
            return [_probe(node, "always true"), node]
        if _is_real_assert(node) and not self._in_handler:
            self.asserts += 1
        watched: Any = ast.parse("try: pass\nexcept AssertionError: raise").body[0]
        for part in ast.walk(watched):
            ast.copy_location(part, node)
        watched.body = [node]
        watched.handlers[0].body.insert(0, _probe(node, "failed"))
        return [watched, _probe(node, "passed")]

    def visit_For(self, node: ast.For | ast.AsyncFor) -> Any:
        """A loop over nothing passes without a check."""
        first = next(filter(_is_real_assert, node.body), None)
        is_filtered = _has(node.body, ast.Continue, ast.Break)
        self.generic_visit(node)
        return [_probe(first, "due"), node] if first and not is_filtered else node

    visit_AsyncFor = visit_For

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        is_broad = node.type is None or ast.unparse(node.type) in ("Exception", "BaseException")
        probes = [call_at(node, "__workbook_caught__", is_broad)] if is_broad or _leaves(node.body) else []
        if not is_broad:  # to expect one kind of exception is a check too
            probes.append(_probe(node, "passed"))
        self._in_handler += 1
        self.generic_visit(node)
        self._in_handler -= 1
        node.body[:0] = probes
        return node

    def visit_If(self, node: ast.If) -> Any:
        probes = []
        if order.device == "cpu" and _is_gpu_guard(node):
            probes.append(call_at(node, "__workbook_guarded__", node.lineno))
        elif isinstance(last := node.body[-1], ast.Raise):
            probes.append(_probe(node, "passed"))
            if not self._in_handler and last.exc and not _IS_FLOW.search(ast.unparse(last.exc)):
                node.body.insert(-1, _probe(last, "failed"))
        self.generic_visit(node)
        return [*probes, node]

    def visit_keyword(self, node: ast.keyword) -> Any:
        if order.device == "cpu" and ast.unparse(node) == "enforce_eager=False":
            emit(TakenAway("enforce_eager=False"))
        return self.generic_visit(node)


def _report_doctests(module: ModuleType) -> None:
    @wrap(module.DocTestRunner, "run")
    def _(run: Callable[..., Any], runner: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        if (results := run(runner, test, *args, **kwargs)).failed:
            _tell("failed", (test.lineno or 0) + 1)
        return results


def report_replaced_tests(tree: ast.Module) -> None:
    """Of two tests with one name, pytest sees only the second."""
    for body in [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]:
        functions = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        for name in {name for name in functions if name.startswith("test") and functions.count(name) > 1}:
            emit(TestReplaced(name))


def report_early_exit(stop: SystemExit, path: str, text: str) -> None:
    """If vLLM ends the process, the script's later asserts say nothing."""
    frames = traceback.extract_tb(stop.__traceback__)
    if frames[-1].filename.startswith(f"{order.package}/"):
        reached = min((frame.lineno or 0 for frame in frames if frame.filename == path), default=0)
        asserts = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Assert) and _is_real_assert(node)]
        if later := [node.lineno for node in asserts if (node.end_lineno or node.lineno) >= reached]:
            _tell("due", min(later))


def watch_checks(tree: Any) -> Any:
    vars(builtins).update(__workbook_tell__=_tell, __workbook_caught__=_caught, __workbook_guarded__=_guarded)
    when_imported("doctest", _report_doctests)
    calls = _called_names(tree.body)
    own_functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    can_fail = _has(tree.body, ast.Assert, ast.Raise) or any(
        _EXITS.fullmatch(name) or _CHECKS.fullmatch(name) for name in set(calls) - own_functions
    )
    probes = _Probes()
    tree = probes.visit(tree)
    # A spawned process reads the script again, without the probes.
    spawns = any(re.search("Process|spawn|Pool", name) for name in calls)
    emit(ChecksFound(can_fail, asserts=0 if spawns else probes.asserts))
    return tree
