"""Reports what a script does with its own checks: whether any ran, what it caught, and where it asked for a GPU."""

import ast
import builtins
import functools
import re
import sys
from typing import Any

from ..events import emit
from ..observe.calls import await_call
from ..observe.errors import report
from ..observe.lines import call_at
from ..observe.order import order

ASKS_FOR_GPU = re.compile(r"cuda\.is_available|device_count\(|\.is_cuda(_alike)?\(|_gpus?\(\)")
_EXITS = re.compile(r"(\w+\.)?(_?exit|quit|abort)")
_CHECKS = re.compile(r"(\w+\.)*(assert\w*|fail|raise_for_status|check_\w+|main)")
_ASIDES = re.compile(r"print|(torch|gc|logging|logger|warnings)\..*")


@functools.cache
def _checked() -> None:
    emit("check-ran", True)


def _caught(is_broad: bool) -> None:
    error = sys.exc_info()[1]
    if isinstance(error, Exception):
        report(error, "caught", is_broad=is_broad)
        await_call()


def _guarded(line: int) -> None:
    emit("gpu-guard", {"line": line})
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


class _Probes(ast.NodeTransformer):
    def __init__(self) -> None:
        self.asserts = 0  # that a healthy run is meant to pass through
        self._in_handler = 0

    def visit_Assert(self, node: ast.Assert) -> Any:
        if isinstance(node.test, ast.Constant):
            return node
        self.asserts += not self._in_handler
        return [call_at(node, "__workbook_checked__"), node]

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        is_broad = node.type is None or ast.unparse(node.type) in ("Exception", "BaseException")
        probes = [call_at(node, "__workbook_caught__", is_broad)] if is_broad or _leaves(node.body) else []
        if not is_broad:  # to expect one kind of exception is a check too
            probes.append(call_at(node, "__workbook_checked__"))
        self._in_handler += 1
        self.generic_visit(node)
        self._in_handler -= 1
        node.body[:0] = probes
        return node

    def visit_If(self, node: ast.If) -> Any:
        probes = []
        if order.device == "cpu" and _is_gpu_guard(node):
            probes.append(call_at(node, "__workbook_guarded__", node.lineno))
        elif any(isinstance(each, ast.Raise) for each in node.body):
            probes.append(call_at(node, "__workbook_checked__"))
        self.generic_visit(node)
        return [*probes, node]

    def visit_keyword(self, node: ast.keyword) -> Any:
        if order.device == "cpu" and ast.unparse(node) == "enforce_eager=False":
            emit("taken-away", "enforce_eager=False")
        return self.generic_visit(node)


def watch_checks(tree: Any) -> Any:
    vars(builtins).update(__workbook_checked__=_checked, __workbook_caught__=_caught, __workbook_guarded__=_guarded)
    calls = _called_names(tree.body)
    own_functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    can_fail = _has(tree.body, ast.Assert, ast.Raise) or any(
        _EXITS.fullmatch(name) or _CHECKS.fullmatch(name) for name in set(calls) - own_functions
    )
    probes = _Probes()
    tree = probes.visit(tree)
    # A spawned process reads the script again, without the probes.
    spawns = any(re.search("Process|spawn|Pool", name) for name in calls)
    emit("checks", {"can_fail": can_fail, "asserts": 0 if spawns else probes.asserts})
    return tree
