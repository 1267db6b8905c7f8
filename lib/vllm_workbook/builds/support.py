"""Says where a build is outside what the workbook is known to work with."""

import ast
import functools
from collections.abc import Iterator
from typing import NamedTuple

from ..inside.compat import TESTED, is_tested
from ..inside.seams import SEAMS, Seam
from .build import Build


def untested(version: str) -> list[str]:
    if is_tested(version):
        return []
    ranges = " and ".join(f"{first} to {last}" for first, last in TESTED)
    return [f"The workbook is tested on vLLM {ranges}, and this is {version}. It may not be able to judge."]


def caveats_of(build: Build) -> list[str]:
    """All that the workbook cannot vouch for in this build."""
    broken = [
        f"The workbook's support for {seam.part.value} does not fit this build: {why}. Only a run that needs it is "
        "affected, and gets no verdict."
        for seam, why in misfits(build).items()
    ]
    return [*untested(build.version), *build.caveats, *broken]


def misfits(build: Build) -> dict[Seam, str]:
    """The seams that are not in its source as we know them. A module that has moved is never imported to tell."""
    found = {}
    for seam in SEAMS:
        if not (seam.modules[0].startswith("vllm.") and seam.is_expected_in(build.version)):
            continue
        try:
            signatures = _signatures(build, seam)
            if not (signatures or (seam.successor and _signatures(build, seam.successor)) or _is_early(build, seam)):
                found[seam] = f"{seam} is gone"
            elif why := next(filter(None, map(seam.misfit, signatures)), None):
                found[seam] = why
        except (SyntaxError, ValueError):
            continue  # a run that imports the module shows that better
    return found


def _is_early(build: Build, seam: Seam) -> bool:
    """Whether it still has what the seam takes the place of."""
    return any(_signatures(build, other) for other in SEAMS if other.successor is seam)


def _signatures(build: Build, seam: Seam) -> list[list[str]]:
    name = seam.name.rpartition(".")[0] if seam.is_added else seam.name
    for module in seam.modules:
        path = module.replace(".", "/")
        source = build.read(f"{path}.py") or build.read(f"{path}/__init__.py") or b""
        if name.rpartition(".")[2].encode() not in source:
            continue
        outline = _outline(source)
        if seam.is_op and name in outline.calls:
            return outline.calls[name]
        if name in outline.definitions:
            return [outline.definitions[name]]
    return []


class _Outline(NamedTuple):
    definitions: dict[str, list[str]]  # the parameters of each function and method; none for a class
    calls: dict[str, list[list[str]]]  # the arguments of each call to an op


@functools.lru_cache(maxsize=128)
def _outline(source: bytes) -> _Outline:
    tree = ast.parse(source)
    calls: dict[str, list[list[str]]] = {}
    for node in ast.walk(tree) if b"torch.ops._C" in source else ():
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith("torch.ops."):
            calls.setdefault(name, []).append([ast.unparse(argument) for argument in [*node.args, *node.keywords]])
    return _Outline(dict(_definitions(tree, "")), calls)


def _definitions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, list[str]]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, _parameters(node.args)
        elif isinstance(node, ast.ClassDef):
            yield prefix + node.name, []
            yield from _definitions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.If | ast.Try):
            yield from _definitions(node, prefix)


def _parameters(arguments: ast.arguments) -> list[str]:
    names = [each.arg for each in [*arguments.posonlyargs, *arguments.args]]
    names += [f"*{arguments.vararg.arg}"] if arguments.vararg else []
    names += [each.arg for each in arguments.kwonlyargs]
    return names + ([f"**{arguments.kwarg.arg}"] if arguments.kwarg else [])
