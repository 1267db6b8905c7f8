"""Turns what `--vllm` or `--fixed` names into a build."""

import json
import os
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from .apply import apply_patches
from .build import Build
from .checkout import Checkout, is_checkout, read_checkout
from .install import install, is_installed, package_in
from .patches import Patch, read_patch
from .releases import Release, find_release


@dataclass(frozen=True)
class Amended:
    """A build with patches on top, taken as a build of its own."""

    base: "Source"
    path: Path
    patch: Patch

    def __str__(self) -> str:
        return f"{name_of(self.base)}+{self.path}"

    @property
    def version(self) -> str:
        return str(self.base.version)


Source = Release | Checkout | Build | Amended

_ASK_INTERPRETER = """
import importlib.metadata, importlib.util, json, sys
spec = importlib.util.find_spec("vllm")
found = spec and spec.origin and [spec.origin, importlib.metadata.version("vllm")]
print(json.dumps([found, sys.version_info >= (3, 10)]))
"""


def find(name: str) -> Source:
    """Quick, and installs nothing."""
    path = Path(name).expanduser()
    if "+" in name and not path.exists():
        for at in reversed([index for index, letter in enumerate(name) if letter == "+"]):
            file = Path(name[at + 1 :]).expanduser()
            if file.is_file():
                return Amended(find(name[:at]), file.absolute(), read_patch(file))
        if name.endswith((".patch", ".diff")):
            raise InputError(f"There is no patch {name.rpartition('+')[2]}, which the build {name} names.")
    if name and is_checkout(path):
        return read_checkout(path.resolve(), None)
    for at in (index for index, letter in enumerate(name) if letter == "@" and not path.exists()):
        folder = Path(name[:at] or ".").expanduser()
        if is_checkout(folder) or (folder / ".git").exists():
            return read_checkout(folder.resolve(), name[at + 1 :])
    if (path / "bin/python").exists() or (os.sep in name and not path.is_dir()):
        return _interpreter(path)
    # A folder that happens to be called "0.30.0" or "latest" does not hide the release.
    if path.is_dir() and not re.fullmatch(r"latest|v?\d[\w.]*|", name):
        raise InputError(f"The folder {name} is not a vLLM checkout (no vllm/__init__.py) or an environment.")
    return find_release(name)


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
    return Build(python, Path(found[0]).parent, found[1])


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
    return source.label if isinstance(source, Build) else str(source)


def is_at_hand(source: Source) -> bool:
    if isinstance(source, Amended):
        return is_at_hand(source.base)
    return isinstance(source, Build) or is_installed(source if isinstance(source, Release) else source.release)


def obtain(source: Source) -> Build:
    if isinstance(source, Build):
        return source
    if isinstance(source, Amended):
        base = obtain(source.base)
        changes = apply_patches(base, [source.patch]).changes
        return replace(base, changes=changes, amendments=(*base.amendments, source.path.name))
    if isinstance(source, Release):
        folder = install(source)
        return Build(folder / "bin/python", package_in(folder), str(source), source)
    own = source.folder / ".venv"
    # Extensions that were compiled in the checkout need the torch that they were compiled against.
    base = _interpreter(own) if source.extensions and any(own.glob("lib/*/*/vllm-*")) else obtain(source.release)
    return replace(base, changes=source.changes_to(base.package), checkout=source.describe())
