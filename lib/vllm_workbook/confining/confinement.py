"""What one experiment's confined processes may use, and the folders that they have in place of the user's."""

import contextlib
import functools
import json
import os
import re
import shutil
import sys
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from ..system.locations import NOTEBOOKS, PACKAGE, cache_root, new_scratch
from .kernel import require_a_kernel_that_confines
from .mirror import Mirror
from .supervising import RULES

CONFINED = "its code had none of the user's files or variables, and reached only loopback"
UNTRUSTED = "VLLM_WORKBOOK_UNTRUSTED"  # how a command tells any notebook to confine its arms
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
# Not all of /etc, where root can read keys and passwords.
_SETTINGS = (
    "alternatives ca-certificates debian_version fonts gai.conf group host.conf hosts ld.so.* locale.alias localtime "
    "lsb-release matplotlibrc mime.types nccl.conf nsswitch.conf os-release passwd pki/ca-trust protocols python3* "
    "resolv.conf services ssl/certs ssl/openssl.cnf"
)
_DEVICES = "null zero full random urandom shm nvidia* dxg"
_OF_AN_INTERPRETER = ("bin", "include", "lib", "lib64", "pyvenv.cfg")
_MARKS_OF_A_MODEL = {
    "config.json": b'"model_type"',
    "adapter_config.json": b'"peft_type"',
    "tokenizer_config.json": b"{",
}
_START = "import sys; sys.path[:] = {!r}; from vllm_workbook.confining.supervising import main; main()"


class Confinement:
    """`variables` are all that it gets besides ours."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        require_a_kernel_that_confines()
        scratch = new_scratch()
        folder = Path(scratch.name)
        self.given = folder / "given"  # it may only read there
        self.own = folder / "own"  # it may do anything there, so we follow no path in it while it runs
        self.shared = folder / "shared"  # for what it writes and we read
        for each in (self.given, self.own, self.shared):
            each.mkdir()
        self._refusals, self._told = folder / "refusals", 0
        self._refusals.touch()
        self._readable = {str(self.given), str(PACKAGE / "inside")}
        self._mirror = Mirror(functools.partial(_add_line, self._refusals))
        self.close = weakref.finalize(self, _close, self._mirror, scratch, os.getpid())
        self._variables = dict(variables or {})
        _copy_runtime_caches(self.own / "cache")

    @property
    def environ(self) -> dict[str, str]:
        """In place of the user's variables."""
        ours = {"HOME": str(self.own), "LANG": "C.UTF-8", "HF_ENDPOINT": self._mirror.address}
        for name in ("PATH", "LD_LIBRARY_PATH"):  # a container's CUDA is found through these
            if folders := [each for each in os.environ.get(name, "").split(os.pathsep) if each.startswith(_PROGRAMS)]:
                ours[name] = os.pathsep.join(folders)
        return self._variables | ours

    def allow(self, *paths: Path | str) -> None:
        self._readable.update(map(str, paths))

    def allow_interpreter(self, python: Path) -> None:
        for home in (python.parents[1], python.resolve().parents[1]):
            self.allow(*(home / name for name in _OF_AN_INTERPRETER))

    def allow_models_in(self, texts: Iterable[str]) -> None:
        """Those on the Hub, and folders of the user's that hold one."""
        for text in texts:
            self._mirror.allow_those_in(text)
            for name in re.findall(r"(?<![\w.:/])/[\w./@+-]{1,255}", text):
                self.allow_model(Path(name))

    def allow_model(self, folder: Path) -> None:
        if is_a_model(folder):
            self.allow(folder, *(path for path in folder.iterdir() if path.is_file()))  # the Hub's cache holds links

    def rules(self) -> dict[str, str]:
        """The variable that tells its supervisor what to allow."""
        system = [*_PROGRAMS, "/proc", "/sys", *_matching("/etc", _SETTINGS)]
        rules = {
            "readable": system + sorted(self._readable),
            "listable": [str(NOTEBOOKS)],  # the catalogue finds its notebooks so, and the user may keep theirs there
            "writable": [str(self.own), *_matching("/dev", _DEVICES)],
            "shared": [str(self.shared)],
            "refusals": str(self._refusals),
        }
        return {RULES: json.dumps(rules)}

    def supervisor(self) -> list[str]:
        # Isolated, because its variables are the arm's.
        return [sys.executable, "-I", "-c", _START.format(own_import_path())]

    def new_refusals(self) -> list[str]:
        lines = self._refusals.read_text().splitlines()
        new, self._told = lines[self._told :], len(lines)
        return new


def confinement_unless(trust: bool, variables: Mapping[str, str] | None = None) -> Confinement | None:
    return None if trust and UNTRUSTED not in os.environ else Confinement(variables)


def own_import_path() -> list[str]:
    """Python's library, the installed packages and the workbook, and no other folder of the user's."""
    installed = [
        entry for entry in sys.path if entry.endswith("-packages") or entry.startswith(f"{sys.base_prefix}/lib")
    ]
    return [*installed, str(PACKAGE.parent)]


def is_a_model(folder: Path) -> bool:
    for name, mark in _MARKS_OF_A_MODEL.items():
        with contextlib.suppress(OSError):
            if mark in (folder / name).read_bytes() and not Path.home().is_relative_to(folder.resolve()):
                return True
    return False


def _matching(folder: str, patterns: str) -> list[str]:
    return [str(path) for pattern in patterns.split() for path in sorted(Path(folder).glob(pattern))]


def _copy_runtime_caches(cache: Path) -> None:
    """What vLLM and we have learnt of each build. Learning it again would cost each run ten seconds."""
    for pattern in ("runtime/clean/*", "runtime/*/trail-*", "runtime/*/vllm/modelinfos/*.json"):
        for path in cache_root().glob(pattern):
            (copy := cache / path.relative_to(cache_root())).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _add_line(file: Path, line: str) -> None:
    with file.open("a") as opened:
        print(line, file=opened)


def _close(mirror: Mirror, scratch: TemporaryDirectory[str], owner: int) -> None:
    if os.getpid() == owner:
        mirror.close()
        scratch.cleanup()
