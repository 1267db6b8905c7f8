"""What a kernel that runs one check after another keeps for scripts: a base with the libraries, and its parents.

A fork of the base imports vLLM after its libraries, and not among them. Wherever that could matter, a script gets a
parent of its own, which imports as a new interpreter would.
"""

import ast
import atexit
import contextlib
import functools
import json
import os
import re
from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..inside.process.imports import Trail
from .devices import Device
from .parent import Parent

KEPT_KERNEL = "VLLM_WORKBOOK_KEPT_KERNEL"
SECONDS_FOR_IMPORTS = 120  # a warm parent gets at least this, however short the arms' limit
# The catalogue's scripts share one parent for each build, which has done these in place of their own leading imports.
COMMON_IMPORTS = """\
import contextlib
from vllm import LLM
with contextlib.suppress(ImportError):
    import vllm.tool_parsers.utils, vllm.entrypoints.openai.chat_completion.protocol
"""
_MOST_PARENTS = 3
_SHAPES_LIBRARIES = re.compile(r"environ|putenv|sys\.(modules|meta_path|path)")


def is_kernel_kept() -> bool:
    return KEPT_KERNEL in os.environ


class Shelf:
    def __init__(self) -> None:
        self._base: Parent | None = None
        self._founder: Build | None = None  # the build whose run showed which libraries are needed
        self._modules: set[str] = set()
        self._parents: list[tuple[object, Parent]] = []  # the most recently used comes last

    def parent_for(self, build: Build, device: Device, variables: dict[str, str], job: dict[str, Any]) -> Parent | None:
        """It may still be importing."""
        is_common, key = job["preamble"] == COMMON_IMPORTS, (job["preamble"], job["import_paths"])
        if self._is_shadowed_in(Path(job["script"]).resolve().parent) or build.confinement:
            return None
        for entry in self._parents:
            if entry[0] == key and entry[1].suits(build, variables) and not entry[1].died_in_service:
                self._parents.append(self._parents.pop(self._parents.index(entry)))
                return entry[1]
        base = self._base if self._serves(build, variables) else None
        if not (base.ready(SECONDS_FOR_IMPORTS) if base else is_common):
            return None
        if len(self._parents) == _MOST_PARENTS:
            self._parents.pop(0)[1].close()
        parent = Parent(build, device, variables, base=base, for_script=True)
        parent.start("script", json.dumps(job))
        self._parents.append((key, parent))
        return parent

    def learn(self, build: Build, device: Device, variables: dict[str, str], trail: Trail, may_found: bool) -> None:
        """From the libraries that a run imported. Their import goes on in the background."""
        modules = {step.name for step in trail if step.kind == "import"}
        if not is_kernel_kept() or build.confinement:
            return
        if self._serves(build, variables):
            if modules - self._modules and self._base and self._base.ready(SECONDS_FOR_IMPORTS):
                self._base.follow(trail)
                self._modules |= modules
        elif may_found:
            self._close_base()
            self._base = Parent(_plain(build), device, variables, for_script=True)
            self._base.start("script", json.dumps({"libraries": trail}))
            self._founder, self._modules = build, modules

    def clear(self) -> None:
        self._close_base()
        while self._parents:
            self._parents.pop()[1].close()

    def _close_base(self) -> None:
        for entry in [entry for entry in self._parents if entry[1].base]:
            self._parents.remove(entry)
            entry[1].close()
        if self._base:
            self._base.close()
        self._base = self._founder = None

    def _serves(self, build: Build, variables: dict[str, str]) -> bool:
        founder = self._founder
        if not (self._base and founder and self._base.suits(_plain(build), variables)):
            return False
        changes = [(founder.read(name) or b"", build.read(name) or b"") for name in founder.differing(build)]
        return all(imports_alike(before, after) for before, after in changes)

    def _is_shadowed_in(self, folder: Path) -> bool:
        """Whether a module beside the script would take a library's place."""
        modules = [*folder.glob("*.py"), *(path.parent for path in folder.glob("*/__init__.py"))]
        return any(path.stem in self._modules for path in modules)


def _plain(build: Build) -> Build:
    return Build(build.python, build.package, build.version, build.release)


def imports_alike(before: bytes, after: bytes) -> bool:
    """Whether a changed file still imports each library that it did, and prepares the same way for them."""
    (libraries, preparations), (libraries_after, preparations_after) = _about_libraries(before), _about_libraries(after)
    return libraries <= libraries_after and preparations == preparations_after


@functools.lru_cache(maxsize=64)
def _about_libraries(source: bytes) -> tuple[set[str], list[str]]:
    libraries: set[str] = set()
    preparations = []
    with contextlib.suppress(SyntaxError, ValueError):  # then it imports nothing
        lines = source.decode(errors="replace").split("\n")
        numbers = [number for number, line in enumerate(lines, 1) if _SHAPES_LIBRARIES.search(line)]
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                libraries.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                libraries.add(node.module)
        for top in tree.body:
            for part in top.body if isinstance(top, ast.ClassDef) else [top]:
                if any(part.lineno <= number <= (part.end_lineno or 0) for number in numbers):
                    preparations.append(ast.dump(part))
    return {name for name in libraries if name.partition(".")[0] != "vllm"}, preparations


shelf = Shelf()
atexit.register(shelf.clear)
