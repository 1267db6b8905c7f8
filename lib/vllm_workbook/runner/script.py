"""Runs a user's script in a build."""

import ast
import hashlib
import json
import os
import time
import tokenize
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..builds.extras import extra_packages
from ..errors import InputError
from .cold import Finished, run_cold
from .devices import Device
from .failures import Failure
from .parent import Parent
from .preamble import preamble
from .run import Run, doubt, read_events, unfinished
from .site import script_variables, trace_variables
from .warm import must_start_cold

SIZE_LIMIT = 2**20


@dataclass(frozen=True)
class Script:
    path: Path
    text: str
    arguments: tuple[str, ...]
    cwd: Path
    test_packages: tuple[str, ...] = ()  # given these, `path` is for pytest, whatever it holds

    @classmethod
    def read(cls, path: Path, arguments: tuple[str, ...], cwd: Path) -> "Script":
        full = Path(os.path.abspath(cwd / path.expanduser()))  # noqa: PTH100 - a link keeps its own name
        try:
            if full.stat().st_size > SIZE_LIMIT:
                raise InputError(f"The script {path} is over the limit of {SIZE_LIMIT >> 20} MiB.")
            if full.suffix == ".ipynb":
                raise InputError(f"{path} is a notebook. Export it first: jupyter nbconvert --to script {path}")
            with tokenize.open(full) as file:  # as Python would read it
                text = file.read()
        except OSError as error:
            raise InputError(f"Cannot read the script {path}: {error.strerror}.") from None
        except (SyntaxError, UnicodeDecodeError):
            text = "\0"
        if "\0" in text:
            raise InputError(f"The script {path} is not UTF-8 text, so Python cannot run it. Save it as UTF-8.")
        if not text.strip():
            raise InputError(f"The script {path} is empty.")
        return cls(full, text, arguments, cwd)

    @property
    def is_pytest(self) -> bool:
        """Whether it defines tests and would not run them by itself."""
        if self.test_packages:
            return True
        try:
            body = ast.parse(self.text).body
        except (SyntaxError, ValueError):
            return False
        definitions = [node for node in body if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))]
        tests = {node.name for node in definitions if node.name.startswith(("test", "Test"))}
        used = {name.id for node in body for name in ast.walk(node) if isinstance(name, ast.Name)}
        guarded = any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in body)
        if not tests:  # then pytest says that it collected nothing, where Python would say that all is well
            return not guarded and self.path.name.startswith("test_") and "pytest" in _imports(body)
        return not tests & used and (not guarded or "pytest.main" in self.text or "unittest.main" in self.text)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.text, self.arguments]).encode()).hexdigest()[:16]


def _imports(body: list[ast.stmt]) -> set[str]:
    return {alias.name for node in body if isinstance(node, ast.Import) for alias in node.names}


class Repeats:
    """Runs one script in one build. If `warm`, the runs are forks of a process that has done its leading imports.

    The first run thus imports everything in the order that a new interpreter would. The parent then imports what that
    run went on to import, which makes the others quicker still.
    """

    def __init__(self, script: Script, build: Build, device: Device, timeout: float, warm: bool) -> None:
        self._script, self._build, self._device, self._timeout = script, build, device, timeout
        self._environment = script_variables(build, device)
        packages = list(script.test_packages) or ["pytest", "pytest-asyncio"]
        self._extras = [str(extra_packages(build, packages))] if script.is_pytest else []
        # pytest's plugins and conftest.py come before the file's own imports.
        forks = warm and not (must_start_cold() or script.is_pytest)
        self._preamble = preamble(script.text, script.path.resolve().parent) if forks else None
        self._parent: Parent | None = None
        self._trail: list[list[Any]] | None = None

    def run(self, log: Path, trace: Path | None = None) -> Run:
        """A script that exits by itself has "returned" its exit status, whatever that is."""
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            started = time.monotonic()
            with self._started(log.absolute(), trace_variables(trace)) as done:
                ran = self._gather(done)
        except OSError as error:
            return Run("aborted", f"the run could not be set up: {error}")
        ran.seconds, ran.warm = time.monotonic() - started, done.warm
        trails = ran.events.pop("trail", [[]])
        if self._trail is None:
            self._trail = trails[0] if self._device.kind == "cpu" else []  # a worker's modules start the GPU's driver
        return ran

    def close(self) -> None:
        if self._parent:
            self._parent.close()

    def _started(self, log: Path, extra: dict[str, str]) -> AbstractContextManager[Finished]:
        if self._preamble is not None and self._parent is None:
            self._parent = Parent(self._build, self._device, self._environment)
            self._parent.start("script", self._order(self._parent.site, self._preamble))
        if (parent := self._parent) and self._trail and parent.ready(0):
            parent.follow(self._trail, self._timeout)
            self._trail = []
        if parent and parent.ready(self._timeout):
            return parent.run("{}", self._environment, extra, log, self._timeout)
        return run_cold("script", self._order, self._build, self._device, self._environment | extra, log, self._timeout)

    def _order(self, site: Path, start: str | None = None) -> str:
        script, build = self._script, self._build
        return json.dumps(
            {
                "script": str(script.path),
                "arguments": script.arguments,
                "cwd": str(script.cwd),
                "is_pytest": script.is_pytest,
                "package": str(build.package_in(site)),
                "patched": list(build.hashes),
                "version": build.version,
                "device": self._device.kind,
                "import_paths": self._extras,
                "preamble": start,
            }
        )

    def _gather(self, done: Finished) -> Run:
        ran = read_events(done)
        if ran.ending != "aborted":
            assert done.report is not None
            if not done.report["timed_out"] and done.report["status"] >= 0:
                ran.value = done.report["status"]
            else:
                ran = unfinished(done, ran.events, self._timeout)
        sites = str(done.site), str(self._build.package.parent), str(self._script.path.parent)
        ran.events["error"] = [e | Failure(**e).relative_to(*sites).model_dump() for e in ran.events.get("error", [])]
        if why := doubt(ran, self._build, self._device, done.site) or _other_platform(ran, self._device):
            ran.ending, ran.detail = "aborted", why
        return ran


def _other_platform(ran: Run, device: Device) -> str | None:
    other = next((name for name in ran.events.get("platform", []) if device.kind not in name.lower()), None)
    return other and f"vLLM chose the platform {other}, not {device.kind}"
