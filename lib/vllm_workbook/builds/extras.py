"""Packages that a scenario needs and vLLM does not install. They go beside a build, never into it."""

from pathlib import Path

from ..system.files import made_once
from ..system.locations import DATA
from .build import Build
from .uv import uv


def extra_packages(build: Build, names: list[str]) -> Path:
    pins = DATA / "locks/host.txt"
    install = ["pip", "install", "--compile-bytecode", "--python", str(build.python), "--constraints", str(pins)]
    recipe = [build.key, sorted(names), pins.read_text()]
    return made_once("extras", recipe, lambda folder: uv(*install, "--target", folder, "--", *names))
