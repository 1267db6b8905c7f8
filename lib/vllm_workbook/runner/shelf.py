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

    def parent_for(
        self, build: Build, device: Device, environment: dict[str, str], job: dict[str, Any]
    ) -> Parent | None:
        """It may still be importing."""
        if not self._serves(build, environment) or self._is_shadowed_in(Path(job["script"]).resolve().parent):
            return None
        key = job["preamble"], job["import_paths"]
        for entry in self._parents:
            if entry[0] == key and entry[1].suits(build, environment) and not entry[1].died_in_service:
                self._parents.append(self._parents.pop(self._parents.index(entry)))
                return entry[1]
        if not (self._base and self._base.ready(SECONDS_FOR_IMPORTS)):
            return None
        if len(self._parents) == _MOST_PARENTS:
            self._parents.pop(0)[1].close()
        parent = Parent(build, device, environment, base=self._base, for_script=True)
        parent.start("script", json.dumps(job))
        self._parents.append((key, parent))
        return parent

    def learn(self, build: Build, device: Device, environment: dict[str, str], trail: Trail, may_found: bool) -> None:
        """From the libraries that a run imported. Their import goes on in the background."""
        modules = {step.name for step in trail if step.kind == "import"}
        if not is_kernel_kept() or build.confinement:
            return
        if self._serves(build, environment):
            if modules - self._modules and self._base and self._base.ready(SECONDS_FOR_IMPORTS):
                self._base.follow(trail)
                self._modules |= modules
        elif may_found:
            self.clear()
            self._base = Parent(_plain(build), device, environment, for_script=True)
            self._base.start("script", json.dumps({"libraries": trail}))
            self._founder, self._modules = build, modules

    def clear(self) -> None:
        while self._parents:
            self._parents.pop()[1].close()
        if self._base:
            self._base.close()
        self._base = self._founder = None

    def _serves(self, build: Build, environment: dict[str, str]) -> bool:
        if not (self._base and self._founder and self._base.suits(_plain(build), environment)) or build.confinement:
            return False
        founder = self._founder
        return all(
            imports_alike(founder.read(name) or b"", build.read(name) or b"") for name in founder.differing(build)
        )

    def _is_shadowed_in(self, folder: Path) -> bool:
        """Whether a module beside the script would take a library's place."""
        names = [path.stem for path in folder.glob("*.py")] + [
            path.parent.name for path in folder.glob("*/__init__.py")
        ]
        return not self._modules.isdisjoint(names)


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
