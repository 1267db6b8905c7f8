"""Records which lines of some of vLLM's files a case runs.

A tracer such as coverage.py's would halve the speed of the search. So their functions are compiled again, with one
store into a byte array before each straight run of statements.
"""

import ast
import importlib
import inspect
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_HITS = "__workbook_hits__"


class Stretch(NamedTuple):
    """Statements that run together."""

    file: str
    lines: list[int]


class Coverage:
    """`hits` has a 1 for each of the `stretches` that ran since `clear`."""

    def __init__(self) -> None:
        self.stretches: list[Stretch] = []
        self.hits = bytearray()
        self._earlier = 0

    def watch(self, packages: tuple[str, ...], files: Sequence[str]) -> None:
        """Call it once. It takes the packages' modules that have been imported, and imports the files."""
        import vllm

        names = {name for name in sys.modules if name.startswith(packages)}
        for file in files:
            if file.endswith(".py") and Path(vllm.__path__[0]).parent.joinpath(file).exists():
                name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                names.add(importlib.import_module(name).__name__)
        for name in sorted(names):
            self._watch(sys.modules[name])
        self.hits += bytes(len(self.stretches))

    def clear(self) -> None:
        self._earlier |= int.from_bytes(self.hits, "big")
        self.hits[:] = bytes(len(self.stretches))

    def ever_ran(self) -> list[bool]:
        self.clear()
        return [*map(bool, self._earlier.to_bytes(len(self.hits), "big"))]

    def _watch(self, module: ModuleType) -> None:
        path = str(module.__file__)
        tree = ast.parse(Path(path).read_bytes())
        self._add_probes(tree, "vllm/" + path.rpartition("/vllm/")[2], in_function=False)
        compiled = compile(tree, path, "exec", dont_inherit=True)
        probed = {(code.co_name, code.co_firstlineno): code for code in _codes_in(compiled)}
        vars(module)[_HITS] = self.hits
        for function in _functions_in(module, module.__name__):
            code = function.__code__
            if function.__globals__ is vars(module):
                function.__code__ = probed.get((code.co_name, code.co_firstlineno), code)

    def _add_probes(self, node: ast.AST, file: str, in_function: bool) -> None:
        in_function = in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                self._add_probes(child, file, in_function)
        for field in ("body", "orelse", "finalbody"):
            if in_function and isinstance(statements := getattr(node, field, None), list):
                setattr(node, field, list(self._with_probes(statements, file)))

    def _with_probes(self, statements: list[ast.stmt], file: str) -> Iterator[ast.stmt]:
        stretch = None
        for statement in statements:
            if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):  # a docstring
                if stretch is None:
                    yield _probe(len(self.stretches), statement)
                    self.stretches.append(stretch := Stretch(file, []))
                body = getattr(statement, "body", None)
                last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno or statement.lineno
                stretch.lines.extend(range(statement.lineno, last + 1))
                if body:  # it may leave by a return, a break or a continue
                    stretch = None
            yield statement


def _probe(number: int, statement: ast.stmt) -> ast.stmt:
    place: dict[str, Any] = {"lineno": statement.lineno, "col_offset": statement.col_offset}
    slot = ast.Subscript(ast.Name(_HITS, ast.Load(), **place), ast.Constant(number, **place), ast.Store(), **place)
    return ast.Assign([slot], ast.Constant(1, **place), **place)


def _functions_in(owner: Any, module: str) -> Iterator[FunctionType]:
    for value in vars(owner).values():
        if isinstance(value, type):
            if value.__module__ == module and value is not owner:
                yield from _functions_in(value, module)
        elif isinstance(value, FunctionType | staticmethod | classmethod | property):
            function = inspect.unwrap(value.fget if isinstance(value, property) else value)  # type: ignore[arg-type]
            if isinstance(function, FunctionType):
                yield function


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)
