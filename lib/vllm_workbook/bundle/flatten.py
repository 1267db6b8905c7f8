"""Copies the workbook's helpers that a script needs into it, so that it stands alone."""

import ast
import functools
from dataclasses import dataclass
from importlib.util import resolve_name

from .. import inside
from ..errors import InputError
from ..system.locations import PACKAGE

_ROOT = PACKAGE.name


@dataclass(frozen=True)
class _Definition:
    text: str
    uses: tuple[str, ...] = ()
    elsewhere: tuple[str, str] | None = None  # the workbook module and name that it is imported from


@functools.cache
def _definitions(module: str) -> dict[str, _Definition]:
    path = PACKAGE.parent.joinpath(*module.split("."))
    package = module if path.is_dir() else module.rpartition(".")[0]
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if not file.exists():
        return {}
    source = file.read_text(encoding="utf-8")
    lines, found = source.splitlines(), dict[str, _Definition]()
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                earlier = f"{found[name].text}\n" if name in found else ""
                found[name] = _Definition(f"{earlier}import {ast.unparse(alias)}")
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                elsewhere = (origin, alias.name) if node.level else None
                found[alias.asname or alias.name] = _Definition(
                    f"from {origin} import {ast.unparse(alias)}", (), elsewhere
                )
        else:
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            uses = tuple(dict.fromkeys(each.id for each in ast.walk(node) if isinstance(each, ast.Name)))
            found |= dict.fromkeys(_names_bound(node), _Definition(_brief(lines, first, node), uses))
    return found


def _brief(lines: list[str], first: int, node: ast.stmt) -> str:
    """Its text, with only the first line of a long docstring."""
    text = "\n".join(lines[first - 1 : node.end_lineno])
    if isinstance(node, ast.FunctionDef) and "\n" in (docstring := ast.get_docstring(node, clean=False) or ""):
        return text.replace(docstring, docstring.partition("\n")[0], 1)
    return text


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]


def strip_workbook_imports(source: str) -> tuple[str, list[tuple[str, str]]]:
    """The source without its imports from the workbook, and the module and name of each."""
    lines, wanted = source.splitlines(), []
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.ImportFrom)]
    for node in sorted(imports, key=lambda node: -node.lineno):
        if node.module == "__future__" or (node.module or "").startswith(_ROOT):
            ours = [alias for alias in node.names if node.module != "__future__"]
            wanted += [(str(node.module), alias.name) for alias in ours]
            renames = [f"{' ' * node.col_offset}{a.asname} = {a.name}" for a in ours if a.asname not in (None, a.name)]
            end = node.end_lineno or node.lineno
            if lines[end : end + 1] == [""]:  # the blank line after it goes too
                end += 1
            lines[node.lineno - 1 : end] = renames
    return "\n".join(lines).strip(), wanted


def helpers(wanted: list[tuple[str, str]], provided: set[str], taken: set[str]) -> tuple[list[str], list[str]]:
    """Import lines, and definitions with each after those that it uses. The script defines `provided` itself."""
    imports: set[str] = set()
    bodies: list[str] = []
    homes: dict[str, str] = {}

    def include(module: str, name: str) -> None:
        definition = _definitions(module).get(name)
        if definition is None or name in provided:
            return
        if definition.elsewhere:
            include(*definition.elsewhere)
        elif definition.text.startswith(("import ", "from ")):
            imports.update(definition.text.splitlines())
        elif name in taken or homes.get(name, module) != module:
            raise InputError(f"repro.py cannot hold two things called {name}. Rename the scenario's.")
        elif name not in homes:
            homes[name] = module
            for used in definition.uses:
                include(module, used)
            if definition.text not in bodies:
                bodies.append(definition.text)

    for module, name in wanted:
        if name in inside.__all__:  # an older result names the private module that it had then
            module = inside.__name__
        if name not in _definitions(module):
            raise InputError(f"repro.py cannot be made: the scenario uses {name}, which {module} does not have.")
        include(module, name)
    return sorted(imports, key=lambda line: (line.startswith("from"), line)), bodies
