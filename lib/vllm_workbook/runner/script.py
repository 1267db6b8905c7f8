"""Runs a user's script in a build."""

import hashlib
import json
import os
import re
import time
import tokenize
import weakref
from dataclasses import dataclass
from pathlib import Path

from ..builds.build import Build
from ..builds.extras import extra_packages
from ..errors import InputError
from ..inside.events import EngineStart, LibrariesImported, NeighbourRead
from ..results.run import Run
from .cold import run_cold
from .collection import is_a_script_after_all, is_for_pytest_to_decide
from .devices import Device
from .gather import gather, places_of
from .parent import Parent
from .preamble import preamble
from .run import Setting
from .site import OWN_PROCESS, hash_seed, script_variables
from .warm import must_start_cold

_SECONDS_FOR_IMPORTS = 120  # a warm parent gets at least this, however short the arms' limit
_MOST_NEIGHBOURS, _NEIGHBOUR_BYTES = 20, 2**20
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
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.text, self.arguments]).encode()).hexdigest()[:16]


class ScriptRunner:
    """Runs one script in any build. If `warm`, each run is a fork of a process that has done its leading imports.

    A build's first run thus imports everything in the order that a new interpreter would. Its parent then imports what
    that run went on to import, which makes the others quicker still.
    """

    def __init__(self, script: Script, warm: bool) -> None:
        self.script = script
        self.is_pytest = bool(script.test_packages) or is_for_pytest_to_decide(script.path.name, script.text)
        self._is_decided = bool(script.test_packages) or not self.is_pytest
        needs_pytest = self.is_pytest or re.search(r"^\s*(import|from) pytest\b", script.text, re.MULTILINE)
        self._packages = list(script.test_packages) or (["pytest", "pytest-asyncio"] if needs_pytest else [])
        # A conftest.py comes before the file's own imports.
        has_conftest = self.is_pytest and any((folder / "conftest.py").exists() for folder in script.path.parents)
        forks = warm and not (must_start_cold() or has_conftest)
        self._preamble = preamble(script.text, script.path.resolve().parent) if forks else None
        self._parents: list[Parent] = []
        self._followed: list[Parent] = []
        self._neighbours: dict[str, str] = {}
        self._is_first_run = True
        self.variables: dict[str, str] = {}  # that the script has turned out to need
        weakref.finalize(self, _close_all, self._parents)

    def prepare(self, build: Build, device: Device) -> Parent | None:
        """Start a parent's imports, which go on while other arms run."""
        if self._preamble is None:
            return None
        environment = script_variables(build, device) | self.variables
        parent = next((parent for parent in self._parents if parent.suits(build, environment)), None)
        if parent is None:
            self._parents.append(parent := Parent(build, device, environment, for_script=True))
            parent.start("script", self._order(build, self._preamble))
        return parent

    def run(self, setting: Setting) -> Run:
        try:
            ran = self._run(setting)
            if not self._is_decided and ran.ending == "returned":
                self._is_decided = True
                if is_a_script_after_all(self.script.text, ran):
                    self.is_pytest = False
                    ran = self._run(setting)
            if self._is_first_run and _needs_engine_processes(ran, setting.device):
                self.variables[OWN_PROCESS] = "1"
                ran = self._run(setting)
            self._is_first_run = False
        except OSError as error:
            return Run(ending="aborted", detail=f"the run could not be set up: {error}")
        self._read_neighbours(ran)
        return ran

    def neighbours(self) -> dict[str, str]:
        """The small text files beside the script that its runs read."""
        return dict(self._neighbours)

    def has_edited_modules(self) -> bool:
        """Whether a module beside the script has changed since a run imported it."""
        modules = {name: text for name, text in self._neighbours.items() if name.endswith(".py")}
        return any(_shareable_text(self.script.path.parent, Path(name)) != text for name, text in modules.items())

    def close(self) -> None:
        _close_all(self._parents)
        self._followed.clear()

    def _run(self, setting: Setting) -> Run:
        build, device, log, timeout = setting.build, setting.device, setting.log.absolute(), setting.timeout
        parent = self.prepare(build, device)
        if parent and not parent.ready(max(timeout, _SECONDS_FOR_IMPORTS)):
            parent = None
        environment, order = script_variables(build, device) | self.variables, self._order(build)
        if parent is None:
            environment["PYTHONHASHSEED"] = hash_seed(setting.number)
        extra, started = setting.begin(), time.monotonic()
        with (
            parent.run(order, environment, extra, log, timeout)
            if parent
            else run_cold("script", order, build, device, environment | extra, log, timeout)
        ) as finished:
            places = places_of(finished, build, self._libraries(build), str(self.script.path.parent))
            ran = gather(finished, build, device, log, timeout, places)
        ran.seconds, ran.warm, ran.hash_seed = time.monotonic() - started, finished.warm, environment["PYTHONHASHSEED"]
        imported = [module for event in ran.all(LibrariesImported) for module in event.modules]
        ran.events.pop(LibrariesImported.__name__, None)  # long, and no evidence
        # On CUDA, a worker's modules would start the driver.
        if parent and parent not in self._followed and imported and device.kind == "cpu" and parent.ready(0):
            self._followed.append(parent)
            parent.follow(imported)
        return ran

    def _libraries(self, build: Build) -> list[str]:
        return [str(extra_packages(build, self._packages))] if self._packages else []

    def _order(self, build: Build, leading_imports: str | None = None) -> str:
        script = self.script
        # A user's async test then runs without a marker. vLLM's own tests bring their configuration.
        options = [] if script.test_packages else ["--asyncio-mode=auto"]
        return json.dumps(
            {
                "script": str(script.path),
                "text": script.text,
                "arguments": script.arguments,
                "cwd": str(script.cwd),
                "pytest_options": options if self.is_pytest else None,
                "patched": list(build.hashes),
                "import_paths": self._libraries(build),
                "preamble": leading_imports,
            }
        )

    def _read_neighbours(self, ran: Run) -> None:
        folder = self.script.path.parent
        for name in (Path(read.name) for read in ran.all(NeighbourRead)):
            is_new = str(name) not in self._neighbours and name != Path(self.script.path.name)
            if (
                is_new
                and len(self._neighbours) < _MOST_NEIGHBOURS
                and (text := _shareable_text(folder, name)) is not None
            ):
                self._neighbours[str(name)] = text


def _needs_engine_processes(ran: Run, device: Device) -> bool:
    """An engine that we keep in the script's process holds its GPU memory after `del`, so a second one cannot start."""
    is_second = ran.starting_engine is not None and any(start.finished for start in ran.all(EngineStart))
    return device.kind == "cuda" and is_second and OWN_PROCESS not in os.environ


def _close_all(parents: list[Parent]) -> None:
    while parents:
        parents.pop().close()


def _shareable_text(folder: Path, name: Path) -> str | None:
    path = folder / name
    if any(part.startswith(".") or part in ("vllm", "site-packages") for part in name.parts) or not path.is_file():
        return None
    try:
        text = path.read_bytes().decode() if path.stat().st_size <= _NEIGHBOUR_BYTES else "\0"
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else text
