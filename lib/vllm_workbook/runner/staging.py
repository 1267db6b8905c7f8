"""What is set up around a script, the same on every arm: a server, miniatures, replies and packages."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..builds.build import Build
from ..builds.extras import added_packages, check_requirements
from ..errors import InputError
from ..inside.events import ModelRefused
from ..inside.miniature.store import MINIATURES
from ..inside.order import ADDED_PACKAGES
from ..inside.serving.replies import REPLIES
from ..results.run import Run
from .serve_line import read_serve_line
from .site import kept_folder

_LONGEST_REPLIES = 100_000  # characters of JSON, which must fit in one variable
_RUNS_THE_MODEL = tuple(
    f"vllm/{name}"
    for name in ("model_executor/", "models/", "v1/attention/", "v1/worker/", "platforms/", "_cpu_ops", "_custom_ops")
)
_OF_THE_ARCHITECTURE = re.compile("architecture|non-GPU platform|not supported on CPU|quantization", re.IGNORECASE)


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


def lacks_a_model_for_cpu(ran: Run) -> bool:
    """Whether the run failed in making or running the model itself."""
    if refusal := ran.first(ModelRefused):
        return refusal.cause != "no-model"
    fatal = [each.failure for each in ran.errors if each.fate == "fatal"]
    in_the_model = any(frame.file.startswith(_RUNS_THE_MODEL) for failure in fatal for frame in failure.frames)
    return in_the_model or any(_OF_THE_ARCHITECTURE.search(failure.message) for failure in fatal)
