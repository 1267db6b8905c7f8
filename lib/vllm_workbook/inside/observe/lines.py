"""Reports which of a fix's statements run, and what they raise.

A probe is compiled in before each one, and no other code pays for it. coverage.py would trace every function, and it
saves at exit, which a killed worker never reaches.
"""

import ast
import builtins
import importlib.machinery
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..events import LineRan, UntrackedRead, disclose, emit
from ..hooks import passed_on, wrap
from ..order import order
from .errors import innermost_of, report

_PROBE, _RAISED = "__workbook_ran__", "__workbook_fix_raised__"
_MOST_WHOLE_FILES = 20  # two releases differ in a thousand
_reported: set[tuple[str, int]] = set()
_raised_before: set[tuple[type, int]] = set()


def _ran(name: str, line: int) -> None:
    if (name, line) not in _reported:
        _reported.add((name, line))
        emit(LineRan(name, line))


def _raised(lines: tuple[int, ...]) -> None:
    error = sys.exc_info()[1]
    entry = innermost_of(error) if isinstance(error, Exception) else None
    is_ours = entry and entry.tb_frame is sys._getframe(1) and entry.tb_lineno in lines
    if error and entry and is_ours and (key := (type(error), entry.tb_lineno)) not in _raised_before:
        _raised_before.add(key)
        report(error, "in the fix")


def _loaded(path: str) -> None:
    if (name := _name_of(path)) in order.untracked:
        disclose(UntrackedRead(name))
    if len(_reported) < _MOST_WHOLE_FILES and name in order.whole_files:
        _ran(name, 0)


def _name_of(path: str) -> str:
    return "vllm" + path.removeprefix(order.package) if path.startswith(f"{order.package}/") else ""


def call_at(node: ast.AST, function: str, *arguments: Any) -> ast.stmt:
    """A statement that calls a built-in, and has the place of `node` in tracebacks."""
    statement = ast.parse(f"{function}{arguments!r}").body[0]
    for part in ast.walk(statement):
        ast.copy_location(part, node)
    return statement


def guarded(block: list[ast.stmt], function: str, *arguments: Any) -> ast.Try:
    """The block, with a call of a built-in as any exception leaves it."""
    handler = ast.ExceptHandler(None, None, [call_at(block[0], function, *arguments), ast.Raise()])
    ast.fix_missing_locations(ast.copy_location(handler, block[0]))
    return ast.copy_location(ast.Try(block, [handler], [], []), block[0])


def split_off_heading(body: list[ast.stmt]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """A docstring and `from __future__` must stay first."""
    count = sum(isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in body[:1])
    count += sum(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in body)
    return body[:count], body[count:]


def is_compiled(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(word in ast.unparse(each) for each in function.decorator_list for word in ("jit", "compile"))


class _Probes(ast.NodeTransformer):
    def __init__(self, name: str, places: list[list[int]]) -> None:
        self.name, self.places = name, {tuple(place) for place in places}
        self.lines: list[int] = []  # those of the changed statements so far

    def visit(self, node: ast.AST) -> Any:
        before = len(self.lines)
        self.generic_visit(node)
        if lines := tuple(self.lines[before:]):
            self._watch_exceptions(node, lines)
        if isinstance(node, ast.stmt) and (node.lineno, node.col_offset) in self.places:
            header = getattr(node, "test", None) or getattr(node, "iter", None) or node
            last = node.lineno if hasattr(header, "body") else header.end_lineno or node.lineno
            self.lines += range(node.lineno, last + 1)
            return [call_at(node, _PROBE, self.name, node.lineno), node]
        return node

    def _watch_exceptions(self, node: ast.AST, lines: tuple[int, ...]) -> None:
        """One that the same function catches by its name is meant. So are those of `__getattr__`."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name != "__getattr__":
            heading, rest = split_off_heading(node.body)
            node.body = node.body if is_compiled(node) else [*heading, guarded(rest, _RAISED, lines)]
        for handler in node.handlers if isinstance(node, ast.Try) else []:
            if handler.type is None or ast.unparse(handler.type) in ("Exception", "BaseException"):
                handler.body.insert(0, call_at(handler, _RAISED, lines))


def install() -> None:
    vars(builtins).update({_PROBE: _ran, _RAISED: _raised})
    # torch.compile then calls it while tracing, and leaves it out of the graph.
    vars(_ran)["_dynamo_marked_constant"] = True

    @wrap(importlib.machinery.SourceFileLoader, "get_code")
    def _(get_code: Callable[..., Any], loader: Any, module: str) -> Any:
        _loaded(loader.path)
        name = _name_of(loader.path)
        if places := order.statements.get(name):  # compiled afresh, so no cached bytecode has a probe
            tree = _Probes(name, places).visit(ast.parse(Path(loader.path).read_bytes(), loader.path))
            return passed_on(compile, tree, loader.path, "exec", dont_inherit=True)
        return get_code(loader, module)

    watch_data_files()


def watch_data_files() -> None:
    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(details[0], (str, Path)) and not os.fspath(details[0]).endswith(".py"):
            _loaded(os.fspath(details[0]))

    if any(not name.endswith(".py") for name in order.whole_files + order.untracked):
        sys.addaudithook(audit)
