"""Runs a user's script in a build. Always cold: a script may set variables before it imports vLLM."""

import ast
import hashlib
import json
import os
import time
import tokenize
from dataclasses import dataclass
from pathlib import Path

from ..builds.build import Build
from ..builds.extras import extra_packages
from ..errors import InputError
from .cold import run_cold
from .devices import Device
from .failures import Failure
from .run import Run, doubt, read_events, unfinished
from .site import script_variables

SIZE_LIMIT = 2**20


@dataclass(frozen=True)
class Script:
    path: Path
    text: str
    arguments: tuple[str, ...]
    cwd: Path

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


def run_script(script: Script, build: Build, device: Device, log: Path, timeout: float) -> Run:
    """A script that exits by itself has "returned" its exit status, whatever that is."""
    extras = [str(extra_packages(build, ["pytest", "pytest-asyncio"]))] if script.is_pytest else []

    def order(site: Path) -> str:
        return json.dumps(
            {
                "script": str(script.path),
                "arguments": script.arguments,
                "cwd": str(script.cwd),
                "is_pytest": script.is_pytest,
                "package": str(build.package_in(site)),
                "patched": list(build.hashes),
                "version": build.version,
                "device": device.kind,
                "import_paths": extras,
            }
        )

    started = time.monotonic()
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with run_cold("script", order, build, device, script_variables(build, device), log.absolute(), timeout) as done:
            ran = read_events(done)
            if ran.ending != "aborted":
                assert done.report is not None
                exited = not done.report["timed_out"] and done.report["status"] >= 0
                ran = (
                    Run("returned", value=done.report["status"], events=ran.events)
                    if exited
                    else unfinished(done, ran.events, timeout)
                )
    except OSError as error:
        return Run("aborted", f"the run could not be set up: {error}")
    sites = str(done.site), str(build.package.parent), str(script.path.parent)
    ran.events["error"] = [e | Failure(**e).relative_to(*sites).model_dump() for e in ran.events.get("error", [])]
    if why := doubt(ran, build, device, done.site) or _other_platform(ran, device):
        ran.ending, ran.detail = "aborted", why
    ran.seconds = time.monotonic() - started
    return ran


def _other_platform(ran: Run, device: Device) -> str | None:
    other = next((name for name in ran.events.get("platform", []) if device.kind not in name.lower()), None)
    return other and f"vLLM chose the platform {other}, not {device.kind}"
