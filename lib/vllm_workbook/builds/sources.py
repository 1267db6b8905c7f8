"""Turns what `--vllm` or `--fixed` names into a build."""

import json
import os
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from ..errors import InputError
from .apply import apply_patches
from .build import Build
from .checkout import Checkout, is_checkout, read_checkout
from .commit_wheels import CommitWheel, find_commit_wheel
from .gains import read_requirements, with_requirements
from .install import install, is_installed, package_in
from .likeness import fingerprint, most_like, record_digest
from .patches import Patch, read_patch
from .releases import Release, find_release


@dataclass(frozen=True)
class Amended:
    """A build with a patch or further packages on top, taken as a build of its own."""

    base: "Source"
    path: Path
    patch: Patch | None  # None if the file lists requirements
    requirements: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{name_of(self.base)}+{self.path}"

    @property
    def version(self) -> str:
        return str(self.base.version)


Source = Release | CommitWheel | Checkout | Build | Amended

_ASK_INTERPRETER = """
import importlib.metadata, importlib.util, json, sys
spec = importlib.util.find_spec("vllm")
found = spec and spec.origin and [spec.origin, importlib.metadata.version("vllm")]
print(json.dumps([found, sys.version_info >= (3, 10)]))
"""


def find(name: str, beside: Source | None = None) -> Source:
    """Quick, and installs nothing. A checkout borrows from the release of `beside`, if that suits it as well as any."""
    lender = beside.release if isinstance(beside, Checkout) else beside
    path = Path(name).expanduser()
    if "+" in name and not path.exists():
        for at in reversed([index for index, letter in enumerate(name) if letter == "+"]):
            file = Path(name[at + 1 :]).expanduser()
            if file.is_file():
                return _amended(find(name[:at], beside), file.absolute())
        if name.endswith((".patch", ".diff")):
            raise InputError(f"There is no patch {name.rpartition('+')[2]}, which the build {name} names.")
    if name and is_checkout(path):
        return read_checkout(path.resolve(), None, lender)
    for at in (index for index, letter in enumerate(name) if letter == "@" and not path.exists()):
        folder = Path(name[:at] or ".").expanduser()
        if is_checkout(folder) or (folder / ".git").exists():
            return read_checkout(folder.resolve(), name[at + 1 :], lender)
    if (path / "bin/python").exists() or (os.sep in name and not path.is_dir()):
        return _interpreter(path)
    # A folder that happens to be called "0.30.0" or "latest" does not hide the release.
    if path.is_dir() and not re.fullmatch(r"latest|nightly|v?\d[\w.+]*|[0-9a-f]{7,40}|", name):
        raise InputError(f"The folder {name} is not a vLLM checkout (no vllm/__init__.py) or an environment.")
    return find_commit_wheel(name) or find_release(name)


def _amended(base: Source, file: Path) -> Amended:
    if not file.name.endswith("requirements.txt"):
        return Amended(base, file, read_patch(file))
    return Amended(base, file, None, tuple(map(str, read_requirements({file.name: file.read_bytes()}))))


def _interpreter(path: Path) -> Build:
    # Not resolved: a virtual environment's python is a link, and its target lacks the environment.
    python = (path / "bin/python" if path.is_dir() else path).absolute()
    if not python.exists():
        raise InputError(f"There is no checkout or Python interpreter at {python}.")
    try:
        done = subprocess.run(
            [python, "-B", "-c", _ASK_INTERPRETER], capture_output=True, text=True, timeout=60, cwd="/"
        )
        found, recent = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise InputError(f"{python} is not a Python interpreter with vLLM installed.") from None
    if not found:
        raise InputError(f"{python} has no vLLM installed. Give a release number to have one installed.")
    if not recent:
        raise InputError(f"{python} is older than Python 3.10, which the workbook needs in a build.")
    build = Build(python, Path(found[0]).parent, found[1])
    if Version(build.version).is_devrelease:
        sources = fingerprint(build.sources(), lambda name: record_digest(build.read(name) or b""), [])
        return replace(build, version=str(most_like(sources) or build.version), stated=build.version)
    return build


def name_of(source: Source) -> str:
    """What finds it again, from any folder."""
    return str(source.python if isinstance(source, Build) else source)


def label_of(source: Source) -> str:
    """The label that its build will have."""
    if isinstance(source, Amended):
        joint = "," if isinstance(source.base, Amended) else " with"
        return f"{label_of(source.base)}{joint} {source.path.name}"
    if isinstance(source, Checkout):
        return f"{source.version}-based checkout"
    return source.label if isinstance(source, Build | CommitWheel) else str(source)


def is_at_hand(source: Source) -> bool:
    if isinstance(source, Amended):
        return is_at_hand(source.base)
    return isinstance(source, Build) or is_installed(source.release if isinstance(source, Checkout) else source)


def obtain(source: Source) -> Build:
    if isinstance(source, Build):
        return source
    if isinstance(source, Amended):
        base = obtain(source.base)
        amendments = (*base.amendments, source.path.name)
        if source.patch is None:
            return replace(with_requirements(base, source.requirements), amendments=amendments)
        return replace(base, changes=apply_patches(base, [source.patch]).changes, amendments=amendments)
    if isinstance(source, Checkout):
        return _over_its_lender(source)
    folder = install(source)
    build = Build(folder / "bin/python", package_in(folder), str(source.version), source)
    if isinstance(source, Release):
        return build
    caveat = f"The workbook is not tested on {source.label}. It takes that for the nearest release, {build.version}."
    return replace(build, stated=source.stated, caveats=(caveat,))


def _over_its_lender(checkout: Checkout) -> Build:
    own = checkout.folder / ".venv"
    # Extensions that were compiled in the checkout need the torch that they were compiled against.
    if checkout.extensions and any(own.glob("lib/*/*/vllm-*")):
        base = _interpreter(own)
    else:
        base = with_requirements(obtain(checkout.release), checkout.requirements)
    changes, untracked = checkout.changes_to(base.package), frozenset(checkout.untracked())
    return replace(base, changes=changes, checkout=checkout.describe(), untracked=untracked.intersection(changes))
