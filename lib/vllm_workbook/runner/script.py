"""Runs a user's script in a build."""

import json
import os
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..builds.build import Build
from ..builds.extras import extra_packages
from ..inside.events import EngineStart, LogRead, LogWritten, NeighbourRead, ReplyGiven
from ..inside.miniature.store import MINIATURES
from ..inside.miniature.swapping import PLAIN
from ..inside.order import FOLLOWED, SYMPTOM
from ..results.run import Run
from ..system.locations import new_scratch
from .cold import run_cold
from .collection import is_a_script_after_all, is_for_pytest_to_decide
from .devices import Device
from .gather import gather, places_of
from .given import give
from .memory import Memory
from .openings import opened_among
from .parent import Parent
from .preamble import ABOUT_IMPORTS, preamble
from .run import Setting
from .script_parents import ScriptParents
from .serve_line import read_serve_line
from .shelf import COMMON_IMPORTS, SECONDS_FOR_IMPORTS, is_kernel_kept
from .site import OWN_PROCESS, hash_seed, kept_folder, script_variables, users_variables
from .snapshot import Snapshot
from .source import Script
from .staging import lacks_a_model_for_cpu
from .warm import must_start_cold

_MOST_WARM_SEEDS = 8  # each takes a parent. A defect that half of all seeds show escapes these once in 256 times
_MOST_NEIGHBOURS, _NEIGHBOUR_BYTES = 60, 2**20


class _Copy(NamedTuple):
    """The script as one run sees it. That run copies `source` to `folder` first."""

    script: Script
    source: Path | None = None
    folder: Path | None = None


class ScriptRunner:
    """Runs one script in any build. If `warm`, each run is a fork of a process that has done its leading imports."""

    def __init__(self, script: Script, warm: bool, repeat: int = 1, seeds: Sequence[str] = ()) -> None:
        self.script, self._arguments = script, script.arguments
        self.snapshot: Snapshot | None = None  # the files that each run starts from, if it matters
        self.path_variables: dict[str, str] | None = None  # if the path that it takes is to be recorded
        self._given: Path | None = None  # the copies that a confined script gets
        is_tests = bool(script.test_packages or script.selection)
        self.is_pytest = is_tests or (not script.is_shell and is_for_pytest_to_decide(script.path.name, script.text))
        self._is_decided = is_tests or not self.is_pytest
        needs_pytest = self.is_pytest or re.search(r"^\s*(import|from) pytest\b", script.text, re.MULTILINE)
        self._packages = list(script.test_packages) or (["pytest", "pytest-asyncio"] if needs_pytest else [])
        # A conftest.py comes before the file's own imports.
        has_conftest = self.is_pytest and any((folder / "conftest.py").exists() for folder in script.path.parents)
        forks = warm and not (must_start_cold() or has_conftest or script.is_shell or script.staging.serve)
        self._preamble = self._own_preamble = preamble(script.text, script.path.resolve().parent) if forks else None
        different = repeat if self._preamble is None else min(repeat, _MOST_WARM_SEEDS)
        self._seeds = list(seeds) or [hash_seed(number * different // repeat) for number in range(repeat)]
        self._parents = ScriptParents()
        self.memory: Memory | None = None  # under --watch
        self._neighbours: dict[str, str] = {}
        self._is_first_run = True
        self.variables: dict[str, str] = {}  # that the script has turned out to need

    def prepare(self, build: Build, device: Device, number: int = 0) -> Parent | None:
        """Start a parent's imports, which go on while other arms run."""
        if self._preamble is None:
            return None
        environment = self._environment(build, device, number)
        return self._parents.get(build, device, environment, self._order(build, self._copy_for(build), self._preamble))

    def share_a_parent(self) -> None:
        """For a script of our own, which is known not to mind what is imported before it. It may set no variable."""
        if self._preamble is not None and is_kernel_kept() and "environ" not in self.script.text:
            self._preamble = COMMON_IMPORTS

    def run(self, setting: Setting, arguments: tuple[str, ...] | None = None) -> Run:
        self._arguments = self.script.arguments if arguments is None else arguments
        memory = self.memory if arguments is None else None  # nothing would confirm a control's earlier run
        if memory and (earlier := memory.recall(setting)):
            return earlier
        try:
            with opened_among(self.script.root, self._named_files()) as opened:
                ran = self._run(setting)
            if not self._is_decided and ran.ending == "returned":
                self._is_decided = True
                if is_a_script_after_all(self.script.text, ran):
                    self.is_pytest = False
                    ran = self._run(setting)
            if self._is_first_run and _needs_engine_processes(ran, setting.device):
                self.variables[OWN_PROCESS] = "1"
                ran = self._run(setting)
            if self._is_first_run and self._needs_a_plain_model(ran, setting):
                self.variables |= {PLAIN: "1", MINIATURES: str(kept_folder(setting.build, "miniatures"))}
                ran = self._run(setting)
            self._is_first_run = False
            if memory:
                memory.note(setting, ran)
        except OSError as error:
            return Run(ending="aborted", detail=f"the run could not be set up: {error}")
        self._read_neighbours([read.name for read in ran.all(NeighbourRead)] + opened + self._served_files())
        return ran

    def neighbours(self) -> dict[str, str]:
        """The small text files beside the script that its runs read."""
        return dict(self._neighbours)

    def has_edited_modules(self) -> bool:
        """Whether a module beside the script has changed since a run imported it."""
        modules = {name: text for name, text in self._neighbours.items() if name.endswith(".py")}
        return any(_shareable_text(self.script.root, Path(name)) != text for name, text in modules.items())

    def close(self) -> None:
        """With a memory, stock's parents wait for the next round."""
        self._parents.close(lambda parent: not (self.memory and parent.build == self.memory.stock))

    def _run(self, setting: Setting) -> Run:
        build, device, log, timeout = setting.build, setting.device, setting.log.absolute(), setting.timeout
        parent = self._parent_for(setting)
        if parent and not parent.ready(max(timeout, SECONDS_FOR_IMPORTS)):
            parent = None
        environment = self._environment(build, device, setting.number)
        with new_scratch() as scratch:
            copy = self._copy_for(build, Path(scratch))
            order, extra, started = json.dumps(self._order(build, copy)), setting.begin(), time.monotonic()
            with (
                parent.run(order, environment, extra, log, timeout)
                if parent
                else run_cold("script", order, build, device, environment | extra, log, timeout)
            ) as finished:
                places = places_of(finished, build, self._libraries(build), str(copy.script.root))
                ran = gather(finished, build, device, log, timeout, places)
        if self.snapshot:
            read = {each.path for each in ran.all(LogRead)}
            self.snapshot.share([Path(written.path) for written in ran.all(LogWritten) if written.path not in read])
        ran.seconds, ran.warm, ran.hash_seed = time.monotonic() - started, finished.warm, environment["PYTHONHASHSEED"]
        if parent:
            self._parents.learn(parent, device, environment, ran)
        if _a_module_looks_at_imports(self.script.root, ran):
            self._parents.may_share = False
        if parent and self._parents.is_borrowed(parent) and not self._parents.may_share:
            self._preamble = self._own_preamble
            return self._run(setting)
        return ran

    def _needs_a_plain_model(self, ran: Run, setting: Setting) -> bool:
        """With dictated replies the model's arithmetic does not matter, unless its failure is the named symptom."""
        if not self.script.staging.replies or setting.device.kind != "cpu" or ran.has(ReplyGiven):
            return False
        symptom = (self.path_variables or {}).get(SYMPTOM)
        if symptom and re.search(symptom, setting.log.read_text(errors="replace"), re.MULTILINE):
            return False
        return lacks_a_model_for_cpu(ran)

    def _parent_for(self, setting: Setting) -> Parent | None:
        """The next seed's parent starts meanwhile, and those of earlier seeds make room."""
        later = [
            number
            for number in range(setting.number, len(self._seeds))
            if self._seed(number) != self._seed(setting.number)
        ]
        kept = [self.prepare(setting.build, setting.device, number) for number in [setting.number, *later[:1]]]
        if len(set(self._seeds)) > 1:
            self._parents.close(lambda each: each.build == setting.build and each not in kept)
        return kept[0]

    def _seed(self, number: int) -> str:
        return self._seeds[number % len(self._seeds)]

    def _environment(self, build: Build, device: Device, number: int) -> dict[str, str]:
        if build.confinement and self._given is None:  # first, since it adds to the rules among the variables
            self._given = give(self.script, build.confinement)
        variables = script_variables(build, device) | self.variables | {"PYTHONHASHSEED": self._seed(number)}
        return self.script.staging.laid_over(variables, build)

    def _copy_for(self, build: Build, scratch: Path | None = None) -> _Copy:
        script, snapshot = self.script, self.snapshot
        if build.confinement:
            work = build.confinement.own / f"work-{secrets.token_hex(4)}"
            return _Copy(replace(script, path=work / script.name, cwd=work, tree=work), self._given, work)
        if scratch and snapshot and snapshot.is_outdated():
            path, cwd, tree = (snapshot.place_of(each, scratch) for each in (script.path, script.cwd, script.root))
            return _Copy(replace(script, path=path, cwd=cwd, tree=tree), snapshot.copy, scratch)
        return _Copy(script)

    def _libraries(self, build: Build) -> list[str]:
        return [str(extra_packages(build, self._packages))] if self._packages else []

    def _order(self, build: Build, copy: _Copy, leading_imports: str | None = None) -> dict[str, Any]:
        script, serve = copy.script, copy.script.staging.serve
        variables = {} if self.path_variables is None else self.path_variables | {FOLLOWED: str(script.path)}
        # A user's async test then runs without a marker. vLLM's own tests bring their configuration.
        options = [] if script.test_packages else ["--asyncio-mode=auto"]
        return {
            "script": str(script.path),
            "text": script.text,
            "arguments": self._arguments,
            "cwd": str(script.cwd),
            "root": str(script.root),
            "selection": script.selection,
            "is_shell": script.is_shell,
            "serve": serve and asdict(read_serve_line(serve, users_variables(build))),
            "given": copy.source and str(copy.source),
            "copy": str(copy.folder),
            "variables": variables,
            "pytest_options": options if self.is_pytest else None,
            "patched": list(build.hashes),
            "import_paths": self._libraries(build),
            "preamble": leading_imports,
        }

    def _named_files(self) -> list[str]:
        """What a shell or a client's curl may read. Our hooks see only what Python reads."""
        has_other_readers = self.script.is_shell or self.script.staging.serve
        return re.findall(r"\w[\w./-]{0,200}\.\w{1,20}", self.script.text) if has_other_readers else []

    def _served_files(self) -> list[str]:
        """Those that the script names in the server's model folder. A run in a copy opens no file that we watch."""
        words = (self.script.staging.serve or "").split()
        return [name for name in self._named_files() if str(Path(name).parent) in words]

    def _read_neighbours(self, names: list[str]) -> None:
        folder = self.script.root
        if self._given:  # what a stranger's process reports may not be so
            copied = {str(path.relative_to(self._given)) for path in self._given.rglob("*")}
            names = [name for name in names + self._named_files() if name in copied]
        for name in (Path(name) for name in names if ".." not in name):
            is_new = str(name) not in self._neighbours and name != Path(self.script.name)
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


def _a_module_looks_at_imports(folder: Path, ran: Run) -> bool:
    modules = [Path(read.name) for read in ran.all(NeighbourRead) if read.name.endswith(".py")]
    return any(ABOUT_IMPORTS.search(_shareable_text(folder, name) or "") for name in modules)


def _shareable_text(folder: Path, name: Path) -> str | None:
    path = folder / name
    if any(part.startswith(".") or part in ("vllm", "site-packages") for part in name.parts) or not path.is_file():
        return None
    try:
        text = path.read_bytes().decode() if path.stat().st_size <= _NEIGHBOUR_BYTES else "\0"
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else text
