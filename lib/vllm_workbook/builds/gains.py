"""What a checkout's requirements have gained over the release that lends it its dependencies."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..errors import InputError, SetupError
from ..system.files import made_once
from ..system.progress import progress
from .build import Build
from .extras import added_packages, installed_packages, is_met
from .uv import uv

# The release's compiled extensions were built against these.
_TIED_TO_THE_RELEASE = ("torch", "torchaudio", "torchvision", "triton")
_NOT_IN_WHEELS = ("flashinfer-cubin", "flashinfer-jit-cache")  # vLLM's setup.py leaves them out too


def read_requirements(lists: Mapping[str, bytes]) -> list[Requirement]:
    """From requirements files, by their names. Options, such as -r, are passed over."""
    found = []
    for name, content in lists.items():
        for line in content.decode("utf-8-sig", errors="replace").splitlines():
            text = re.split(r"(?:^|\s)#", line)[0].strip()
            if text and not text.startswith("-"):
                try:
                    found.append(Requirement(text))
                except InvalidRequirement:
                    raise InputError(f"{name} has a line that is not a requirement: {text[:200]!r}.") from None
    return found


def with_requirements(build: Build, texts: Sequence[str]) -> Build:
    """The build with what it lacks of these, in a folder of their own. A stranger may list them, so only wheels do."""
    wanted = [each for each in map(Requirement, texts) if each.marker is None or each.marker.evaluate()]
    wanted = [each for each in wanted if canonicalize_name(each.name) not in _NOT_IN_WHEELS]
    present = installed_packages(build) if wanted else {}
    unmet = [each for each in wanted if not is_met(each, present)]
    left = [each for each in unmet if each.url or canonicalize_name(each.name) in _TIED_TO_THE_RELEASE]
    caveats = [
        f"This build asks for {each.name}{each.specifier or ' from an address'}, and runs with "
        f"{present.get(canonicalize_name(each.name), 'none')}, as release {build.version} does."
        for each in left
    ]
    pins: list[str] = []
    if gained := sorted(str(each) for each in unmet if each not in left):
        limits = [f"{each.name}{each.specifier}" for each in wanted if each not in unmet]
        folder = made_once(
            "extras", ["gained", build.key, gained, limits], lambda folder: _resolve(build, gained, limits, folder)
        )
        pins = (folder / "pins.txt").read_text().split()
        added_packages(build, pins, wheels_only=True)
    return replace(build, requirements=tuple(pins), caveats=(*build.caveats, *caveats))


def _resolve(build: Build, gained: list[str], limits: list[str], folder: Path) -> None:
    """Every other package stays as the build has it, unless a gained one needs it newer."""
    progress.print(f"Adding what the build needs beyond release {build.version}, once: {', '.join(gained)}")
    present = {name: f"{name}=={version.partition('+')[0]}" for name, version in installed_packages(build).items()}
    tied = [pin for name, pin in present.items() if name in _TIED_TO_THE_RELEASE]
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        (constraints := Path(scratch, "constraints.txt")).write_text("\n".join(limits + tied))
        (resolved := Path(scratch, "resolved.txt")).write_text("\n".join(present.values()))  # uv keeps to these
        options = ["--quiet", "--no-annotate", "--no-header", "--no-build", "--python", str(build.python)]
        try:
            uv("pip", "compile", "-", *options, "-c", constraints, "-o", resolved, stdin="\n".join(gained))
        except SetupError as error:
            raise SetupError(
                f"This build needs {', '.join(gained)}, which could not be added to release {build.version}. "
                f"Give --vllm an interpreter that has it. {error}"
            ) from None
        pins = [pin for pin in resolved.read_text().split() if pin.partition("+")[0] not in present.values()]
    folder.mkdir()
    (folder / "pins.txt").write_text("\n".join(pins))
