"""Packages that a scenario needs and vLLM does not install. They go beside a build, never into it."""

import importlib.metadata
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import NormalizedName, canonicalize_name

from ..errors import InputError, SetupError
from ..system.files import made_once
from ..system.locations import DATA
from .build import Build
from .uv import uv

_WHEELS_ONLY = ["--no-build"]  # building a package runs its code, and that would be outside any confinement


def extra_packages(build: Build, names: list[str]) -> Path:
    _refuse_addresses(build, names)
    pins = DATA / "locks/host.txt"
    install = ["pip", "install", "--compile-bytecode", "--python", str(build.python), "--constraints", str(pins)]
    install += _WHEELS_ONLY if build.confinement else []
    recipe = [build.key, sorted(names), pins.read_text()]
    return made_once("extras", recipe, lambda folder: uv(*install, "--target", folder, "--", *names))


def check_requirements(texts: Sequence[str]) -> None:
    for text in texts:
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            raise InputError(f"--with takes a package, such as soundfile or 'vllm[audio]', not {text!r}.") from None
        name = canonicalize_name(wanted.name)
        if name == "torch" or (name == "vllm" and (wanted.specifier or wanted.url or not wanted.extras)):
            raise InputError(f"--with cannot replace {name}. Choose another build with --vllm.")


def added_packages(build: Build, texts: Sequence[str], wheels_only: bool = False) -> Path:
    """A folder with what these need and the build lacks. A package that is named may differ from the build's."""
    recipe = ["added", build.key, sorted(texts)]
    _refuse_addresses(build, texts)
    options = _WHEELS_ONLY if wheels_only or build.confinement else []
    name = "site-packages"  # libraries tell their own frames from a script's by it
    return made_once("extras", recipe, lambda folder: _add(build, texts, folder / name, options)) / name


def _refuse_addresses(build: Build, texts: Sequence[str]) -> None:
    for text in texts if build.confinement else ():
        if re.search(r"[@/:]|\.(whl|zip|gz)$", text):
            raise InputError(f"Confined code gets packages from the index only, and {text} names a file or an address.")


def _add(build: Build, texts: Sequence[str], folder: Path, more_options: list[str]) -> None:
    python = ["--python", str(build.python), *more_options]
    wanted = [each for text in texts for each in _spelt_out(Requirement(text), build)]
    present = installed_packages(build)
    named = {canonicalize_name(each.name) for each in wanted if not is_met(each, present)}
    pins = {f"{name}=={version.partition('+')[0]}" for name, version in present.items() if name not in named}
    folder.mkdir(parents=True)
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
            constraints.write("\n".join(pins))
            constraints.flush()
            options = ["--quiet", "--no-annotate", "--no-header", "--constraints", constraints.name, *python]
            needed = uv("pip", "compile", "-", *options, stdin="\n".join(map(str, wanted))).splitlines()
        if lacking := [line for line in needed if line and line not in pins]:
            uv("pip", "install", "--no-deps", "--compile-bytecode", *python, "--target", folder, "--", *lacking)
    except SetupError as error:
        raise SetupError(f"Could not add {', '.join(texts)} to vLLM {build.label}: {error}") from None


def installed_packages(build: Build) -> dict[NormalizedName, str]:
    listed = uv("pip", "list", "--format", "freeze", "--quiet", "--python", build.python).split()
    return {canonicalize_name(name): version for name, _, version in (line.partition("==") for line in listed)}


def is_met(wanted: Requirement, present: dict[NormalizedName, str]) -> bool:
    version = present.get(canonicalize_name(wanted.name))
    return version is not None and not wanted.url and wanted.specifier.contains(version, prereleases=True)


def _spelt_out(wanted: Requirement, build: Build) -> list[Requirement]:
    """One of vLLM's extras, as the packages that this build's wheel lists for it."""
    if canonicalize_name(wanted.name) != "vllm":
        return [wanted]
    sites = [str(folder) for folder in (build.package.parent, *build.python.parents[1].glob("lib/*/site-packages"))]
    wheel = next(iter(importlib.metadata.distributions(name="vllm", path=sites)), None)
    extras = (wheel.metadata.get_all("Provides-Extra") or []) if wheel else []
    if wheel is None or wanted.extras - set(extras):
        raise InputError(f"vLLM {build.label} has no extra {wanted}. It has: {', '.join(extras) or 'none'}.")
    found = []
    for each in map(Requirement, wheel.requires or []):
        marker, each.marker = each.marker, None
        if marker and "extra" in str(marker) and any(marker.evaluate({"extra": name}) for name in wanted.extras):
            found.append(each)
    return found
