"""What is set up around a script, the same on every arm: a server, miniatures, replies and packages."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..builds.build import Build
from ..builds.extras import added_packages, check_requirements
from ..errors import InputError
from ..inside.miniature.swapping import MINIATURES
from ..inside.order import ADDED_PACKAGES
from ..inside.serving.replies import REPLIES
from .serve_line import read_serve_line
from .site import kept_folder

_LONGEST_REPLIES = 100_000  # characters of JSON, which must fit in one variable


@dataclass(frozen=True)
class Staging:
    serve: str | None = None
    miniature: bool = False
    replies: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # under the current folder, for a confined script

    def __post_init__(self) -> None:
        if self.serve is not None:
            read_serve_line(self.serve)
        for name in self.files:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"`files` takes paths under the current folder, and {name} is not one.")
        if len(json.dumps(self.replies)) > _LONGEST_REPLIES:
            raise InputError(f"The replies are over the limit of {_LONGEST_REPLIES:,} characters.")
        check_requirements(self.packages)

    def packages_for(self, build: Build) -> Path | None:
        named = {canonicalize_name(Requirement(text).name) for text in self.packages}
        kept = [pin for pin in build.requirements if canonicalize_name(Requirement(pin).name) not in named]
        return added_packages(build, [*kept, *self.packages]) if self.packages else None

    def laid_over(self, environment: dict[str, str], build: Build) -> dict[str, str]:
        staged = dict(environment)
        if self.miniature:
            staged[MINIATURES] = str(kept_folder(build, "miniatures"))
        if self.replies:
            staged[REPLIES] = json.dumps(self.replies)
        if folder := self.packages_for(build):
            staged[ADDED_PACKAGES] = str(folder)
            staged["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), environment["PYTHONPATH"]]))
            staged["PATH"] += f"{os.pathsep}{folder / 'bin'}"
        return staged
