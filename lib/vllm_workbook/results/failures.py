"""Exceptions as data, and whose code each frame is."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from pydantic import BaseModel

from ..inside.hooks import passed_on
from ..inside.observe import tracebacks

Owner = Literal["vllm", "script", "workbook", "library"]  # a scenario counts as a script

_INSTALLED = re.compile(r"^/.*/(site-packages|dist-packages|lib(?=/python3))/")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


class Frame(BaseModel):
    file: str
    line: int
    function: str
    code: str = ""
    owner: Owner = "library"

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Failure(BaseModel):
    type: str
    message: str
    frames: list[Frame]
    causes: list[str] = []  # what it was raised from
    deliberate: bool = False  # from a `raise` or an `assert`
    lacking_in: str = ""  # the module that lacked an attribute or a name, or was missing itself
    unknown_keyword: str = ""  # refused by a call that only passed it on
    steps: list[str] = []  # the script's statements that it passed through, from the outermost
    origin: "Failure | None" = None  # what was being handled

    def __str__(self) -> str:
        first_line = self.message.strip().partition("\n")[0]
        return f"{self.type}: {first_line}" if first_line else self.type

    @property
    def is_wrapper(self) -> bool:
        return tracebacks.is_wrapper(vars(self))

    @property
    def vllm_frame(self) -> Frame | None:
        """The innermost frame in vLLM. It goes by the name, because the first results stored no owner."""
        return next((frame for frame in reversed(self.frames) if frame.file.startswith("vllm/")), None)

    @property
    def blamed_frame(self) -> Frame | None:
        """The innermost frame outside the libraries: a library's exception belongs to its caller."""
        return next((frame for frame in reversed(self.frames) if frame.owner != "library"), None)

    @property
    def owner(self) -> Owner:
        return self.blamed_frame.owner if self.blamed_frame else "library"

    @property
    def signature(self) -> str:
        """The same for two runs that failed in the same way. A fix moves vLLM's lines, and not the script's."""
        frame = self.blamed_frame
        if frame is None:
            return self.type
        place = frame.line if frame.owner == "script" else frame.function
        return f"{self.type} at {PurePath(frame.file).name}:{place}"

    @property
    def summary(self) -> str:
        frame = self.vllm_frame
        return f"{str(self)[:300]} in {frame.function}" if frame else str(self)[:300]


@dataclass(frozen=True)
class Places:
    """The folders of a run, which tell whose a frame is."""

    vllm: tuple[str, ...] = ()
    workbook: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # besides those that the interpreter has installed
    script: str = ""

    def locate(self, failure: Failure) -> Failure:
        """The same with each frame's owner, and with paths that hold nothing of this machine."""
        frames: list[Frame] = []
        from_command_line = bool(failure.frames) and failure.frames[0].file in ("<string>", "<stdin>")
        for frame in failure.frames:
            file, owner = self._home_of(frame.file, from_command_line)
            function = frame.function
            if function in _COMPREHENSIONS and frames and frames[-1].file == file:
                function = frames[-1].function  # Python 3.12 dropped most of these frames
            if (owner, function) == ("workbook", passed_on.__name__):
                while frames and frames[-1].owner == "workbook":
                    frames.pop()
            else:
                frames.append(frame.model_copy(update={"file": file, "function": function, "owner": owner}))
        return failure.model_copy(update={"frames": frames, "origin": failure.origin and self.locate(failure.origin)})

    def _home_of(self, file: str, from_command_line: bool) -> tuple[str, Owner]:
        is_catalogued = any(self.script.startswith(f"{folder}/defects/") for folder in self.workbook)
        if is_catalogued and file.startswith(f"{self.script}/"):
            return file.removeprefix(f"{self.script}/"), "script"
        packages: dict[Owner, tuple[str, ...]] = {"vllm": self.vllm, "workbook": self.workbook}
        for owner, folders in packages.items():
            for folder in folders:
                if file.startswith(f"{folder}/"):
                    return PurePath(folder).name + file.removeprefix(folder), owner
        for folder in self.libraries:
            if file.startswith(f"{folder}/"):
                return file.removeprefix(f"{folder}/"), "library"
        if _INSTALLED.match(file):
            return _INSTALLED.sub("", file), "library"
        if file.startswith("/") and not file.endswith((".c", ".cc", ".cpp", ".pyx", ".pxi")):
            return file.removeprefix(f"{self.script}/") if self.script else file, "script"
        # Otherwise "<string>" is a generated function, such as a dataclass's __init__.
        is_own = file in ("<scenario>", "<cell>") or (from_command_line and file in ("<string>", "<stdin>"))
        return file, "script" if is_own else "library"
