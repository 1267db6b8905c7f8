"""Exceptions as data, whether they were caught in the scenario or logged by one of vLLM's workers."""

import re

from pydantic import BaseModel

from ..inside import tracebacks


class Frame(BaseModel):
    file: str
    line: int
    function: str
    code: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Failure(BaseModel):
    type: str
    message: str
    frames: list[Frame]
    causes: list[str] = []  # what it was raised from

    def __str__(self) -> str:
        first_line = self.message.strip().partition("\n")[0]
        return f"{self.type}: {first_line}" if first_line else self.type

    @property
    def is_wrapper(self) -> bool:
        return tracebacks.is_wrapper(vars(self))

    @property
    def is_http_error(self) -> bool:
        """Whether a live server answered the `openai` client with an error status."""
        return self.message.startswith("Error code: ") and any("openai/" in frame.file for frame in self.frames)

    @property
    def vllm_frame(self) -> Frame | None:
        """The innermost frame in vLLM."""
        return next((frame for frame in reversed(self.frames) if frame.file.startswith("vllm/")), None)

    def relative_to(self, *sites: str) -> "Failure":
        """The same, with paths that start at their package and hold nothing of this machine."""
        frames: list[Frame] = []
        for frame in self.frames:
            site = next((site for site in sites if frame.file.startswith(f"{site}/")), None)
            file = (
                frame.file.removeprefix(f"{site}/")
                if site
                else re.sub(r"^/.*/(site-packages|dist-packages|site|lib)/", "", frame.file)
            )
            function = frame.function
            if function in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>") and frames:
                # Python 3.12 dropped most of these frames; name their function on every version.
                function = frames[-1].function if frames[-1].file == file else function
            frames.append(frame.model_copy(update={"file": file, "function": function}))
        return self.model_copy(update={"frames": frames})


def logged_failures(log: str) -> list[Failure]:
    return [Failure(**error) for error in tracebacks.logged_errors(log)]


def root_cause(raised: Failure, log: str) -> Failure:
    cause = tracebacks.first_cause(log) if raised.is_wrapper else None
    return Failure(**cause) if cause else raised
