"""Reports which of a fix's statements run.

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

_PROBE = "__workbook_ran__"
_MOST_WHOLE_FILES = 20  # two releases differ in a thousand
_reported: set[tuple[str, int]] = set()


def _ran(name: str, line: int) -> None:
    if (name, line) not in _reported:
        _reported.add((name, line))
        emit(LineRan(name, line))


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


class _Probes(ast.NodeTransformer):
    def __init__(self, name: str, places: list[list[int]]) -> None:
        self.name, self.places = name, {tuple(place) for place in places}

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.stmt) and (node.lineno, node.col_offset) in self.places:
            return [call_at(node, _PROBE, self.name, node.lineno), node]
        return node


def install() -> None:
    setattr(builtins, _PROBE, _ran)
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
