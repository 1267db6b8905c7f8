"""What a fix changes, statement by statement. Comments, docstrings and layout are no change."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..builds.build import Build
from ..results.result import ChangedLine, Changes

_MOST_FILES = 50  # past this, as between two releases, only the loading of the files is watched
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
Places = dict[str, list[list[int]]]  # for each file, the line and column of statements


@dataclass(frozen=True)
class _Statement:
    meaning: str  # its own code without the blocks under it, and where in the file's structure it stands
    lines: range
    probe: tuple[int, int]  # the statement whose running shows that this one ran
    is_compiled: bool


@dataclass(frozen=True)
class Comparison:
    record: Changes
    stock: Build  # watching what the fix deletes
    fixed: Build  # watching what it adds


def compare(stock: Build, fixed: Build) -> Comparison:
    names = stock.differing(fixed)
    data = sorted(name for name in fixed.changes.keys() | stock.changes.keys() if not name.endswith(".py"))
    data = [name for name in data if stock.read(name) != fixed.read(name)]
    compiled = [name for name in data if name.endswith(".so")]
    if len(names) > _MOST_FILES:
        return Comparison(Changes(whole_files=len(names)), stock, replace(fixed, watched_files=tuple(names)))
    record = Changes(whole_files=len(data))
    if compiled or stock.python != fixed.python:
        record.unwatched = "the builds also differ in compiled code or libraries, which cannot be watched"
    deleted: Places = {}
    added: Places = {}
    for name in names:
        old, new = ((build.read(name) or b"").decode(errors="replace") for build in (stock, fixed))
        gone, come = _changed_statements(old, new)
        deleted[name], added[name] = ([list(each.probe) for each in found] for found in (gone, come))
        record.lines += _diff(name, old, new, gone, come)
    return Comparison(
        record,
        replace(stock, watched_statements=deleted),
        replace(fixed, watched_statements=added, watched_files=tuple(data)),
    )


def _changed_statements(old: str, new: str) -> tuple[list[_Statement], list[_Statement]]:
    try:
        before, after = (list(_statements(ast.parse(text.lstrip("\ufeff")).body, "")) for text in (old, new))
    except (SyntaxError, ValueError):  # the arm will show that
        return [], []
    matcher = difflib.SequenceMatcher(None, [s.meaning for s in before], [s.meaning for s in after], autojunk=False)
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    return (
        [each for _, start, end, _, _ in edits for each in before[start:end]],
        [each for _, _, _, start, end in edits for each in after[start:end]],
    )


def _statements(block: list[ast.stmt], context: str, kernel: ast.stmt | None = None) -> Iterator[_Statement]:
    """`kernel` is the function around them, if Triton or Numba compiles it. A probe cannot go in there."""
    for node in block:
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_text or (isinstance(node, ast.ImportFrom) and node.module == "__future__"):
            continue
        probe = kernel or node
        yield _Statement(context + _header(node), _lines(node), (probe.lineno, probe.col_offset), kernel is not None)
        decorators = " ".join(map(ast.unparse, getattr(node, "decorator_list", [])))
        inner_kernel = kernel or (node if "jit" in decorators else None)
        inner_context = f"{context}{type(node).__name__} {getattr(node, 'name', '')}"
        for field in _BLOCKS:
            children = getattr(node, field, [])
            if field in ("handlers", "cases"):
                for clause in children:
                    yield from _statements(clause.body, f"{inner_context} {_header(clause)}/", inner_kernel)
            else:
                yield from _statements(children, f"{inner_context} {field}/", inner_kernel)


def _own_parts(node: ast.AST) -> list[object]:
    values = [value for name, value in ast.iter_fields(node) if name not in _BLOCKS]
    return [part for value in values for part in (value if isinstance(value, list) else [value])]


def _header(node: ast.AST) -> str:
    return repr([type(node), *(ast.dump(part) if isinstance(part, ast.AST) else part for part in _own_parts(node))])


def _lines(node: ast.stmt) -> range:
    if not any(hasattr(node, field) for field in _BLOCKS):
        return range(node.lineno, (node.end_lineno or node.lineno) + 1)
    parts = [each for part in _own_parts(node) if isinstance(part, ast.AST) for each in ast.walk(part)]
    numbers = [node.lineno, *(getattr(part, name, node.lineno) for part in parts for name in ("lineno", "end_lineno"))]
    return range(min(numbers), max(numbers) + 1)


def _diff(name: str, old: str, new: str, gone: list[_Statement], come: list[_Statement]) -> Iterator[ChangedLine]:
    texts = {"-": old.split("\n"), "+": new.split("\n")}
    owners = {sign: {n: each for each in found for n in each.lines} for sign, found in (("-", gone), ("+", come))}

    def line(sign: str, index: int) -> ChangedLine:
        text = texts["-" if sign == "-" else "+"][index]
        changed = ChangedLine(file=name, number=index + 1, sign=sign, text=text)
        statement = owners.get(sign, {}).get(index + 1)
        if statement and text.strip() and not text.lstrip().startswith("#"):
            changed.statement, changed.is_compiled = statement.probe[0], statement.is_compiled
        return changed

    for group in difflib.SequenceMatcher(None, texts["-"], texts["+"]).get_grouped_opcodes(2):
        for kind, old_start, old_end, new_start, new_end in group:
            if kind != "equal":
                yield from (line("-", index) for index in range(old_start, old_end))
            yield from (line(" " if kind == "equal" else "+", index) for index in range(new_start, new_end))
