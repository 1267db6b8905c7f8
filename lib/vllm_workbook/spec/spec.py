"""The spec of one run. result.json stores it, so only add fields, each with a default."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError

from ..errors import InputError, unknown

Text = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)]


class Subject(BaseModel, frozen=True):
    defect: Text = ""  # a catalogued id, or the path of a notebook; without one, this is a script's check
    parameters: dict[str, str] = {}  # the notebook's own, as they were typed
    fix: bool = True
    pull_requests: Texts = ()  # these come before the patches
    upstream_tests: Texts = ()
    is_bundled: bool = False  # so the notebook's own cells are a stranger's
    overview: str = ""  # the page of its matrix, audit or hunt, from its own folder
    verdict_only: bool = False  # a catalogued notebook then skips what it only explores


class Spec(Subject, frozen=True):
    """The fields below are the arguments of `Check`, whose docstring explains them."""

    script: Text | None = None
    vllm: Text | None = None
    arguments: Texts = ()
    cwd: Text = "."
    patches: Texts = ()
    fixed: Text | None = None
    serve: str | None = None
    miniature: bool = False
    replies: Texts = ()
    packages: Texts = ()
    symptom: str | None = None
    control: Texts | None = None
    regression: bool = False
    repeat: int = 1
    trace: bool = False
    title: str | None = None
    issue: int | None = None
    device: str | None = None
    timeout: float | None = None
    cold: bool = False
    trust: bool = True
    files: Texts = ()
    variables: dict[str, str] = {}
    seeds: Texts = ()

    @classmethod
    def of(cls, **given: Any) -> "Spec":
        """From what a user gave. A stored spec is not held to these checks, since it must always open."""
        if strange := given.keys() - cls.model_fields.keys():
            raise unknown("option", min(strange), CHECK_OPTIONS)
        try:
            spec = cls(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"`{problem['loc'][0]}` cannot be {problem['input']!r}: {problem['msg'].lower()}."
            ) from None
        spec._check()
        return spec

    def but(self, **changes: Any) -> "Spec":
        return Spec.of(**dict(self) | changes)

    @property
    def has_own_fix(self) -> bool:
        return bool(self.patches or self.pull_requests or self.fixed)

    def _check(self) -> None:
        if self.fixed and (self.patches or self.pull_requests):
            raise InputError("A patch and --fixed are two ways to give the fix. Choose one of them.")
        if self.control is not None and self.control == self.arguments:
            raise InputError("--control gives the script's own arguments, so it cannot take the trigger away.")
        if self.repeat < 1:
            raise InputError(f"--repeat must be at least 1, not {self.repeat}.")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise InputError(f"The time limit must be a number of seconds above 0, not {self.timeout:g}.")
        try:
            if self.symptom is not None and re.search(self.symptom, ""):
                raise InputError(f"The symptom {self.symptom!r} matches any output, even none.")
        except re.error as error:
            raise InputError(f"The symptom {self.symptom!r} is not a regular expression: {error}.") from None


CHECK_OPTIONS = [name for name in Spec.model_fields if name not in Subject.model_fields]
NOTEBOOK_OPTIONS = ("vllm", "patches", "fix", "device", "timeout", "trust")  # a notebook has these as parameters
