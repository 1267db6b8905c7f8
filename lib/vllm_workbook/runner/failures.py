"""Exceptions as data, whether they were caught in the scenario or logged by one of vLLM's workers."""

import re

from pydantic import BaseModel

# What an engine raises when the real exception happened in another process.
_WRAPPER = re.compile(
    "EngineDeadError|EngineGenerateError|ServerDied|Engine core initialization failed"
    "|Worker failed with error|WorkerProc initialization failed"
)
_PREFIX = re.compile(
    r"(?P<process>\([^()]*pid=\d+\) ?)?(\[rank\d+\]: ?)?((?P<level>[A-Z]+) \d\d-\d\d [\d:]+ \[[^\]]+\] ?)?(?P<text>.*)"
)
_FRAME = re.compile(r'  File "(.*)", line (\d+)(?:, in (.*))?')
_LAST_LINE = re.compile(r"([A-Za-z_][\w.]*)(?:: ?(.*))?")
ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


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

    def __str__(self) -> str:
        first_line = self.message.strip().partition("\n")[0]
        return f"{self.type}: {first_line}" if first_line else self.type

    @property
    def is_wrapper(self) -> bool:
        return bool(_WRAPPER.search(str(self)))

    @property
    def vllm_frame(self) -> Frame | None:
        """The innermost frame in vLLM."""
        return next((frame for frame in reversed(self.frames) if frame.file.startswith("vllm/")), None)

    def relative_to(self, *sites: str) -> "Failure":
        """The same, with paths that start at their package and hold nothing of this machine."""
        frames: list[Frame] = []
        for frame in self.frames:
            site = next((site for site in sites if frame.file.startswith(f"{site}/")), None)
            file = frame.file.removeprefix(f"{site}/") if site else re.sub(r"^/.*/(site-packages|lib)/", "", frame.file)
            function = frame.function
            if function in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>") and frames:
                # Python 3.12 dropped most of these frames; name their function on every version.
                function = frames[-1].function if frames[-1].file == file else function
            frames.append(frame.model_copy(update={"file": file, "function": function}))
        return self.model_copy(update={"frames": frames})


def logged_failures(log: str) -> list[Failure]:
    """The tracebacks in a log, in order of their ends. Those logged as mere warnings are left out."""
    found = []
    open_tracebacks: dict[str, list[Frame]] = {}  # by process, because their lines interleave
    for raw in ESCAPES.sub("", log).split("\n"):
        line = _PREFIX.match(raw)
        if line is None or line["level"] in ("DEBUG", "INFO", "WARNING"):
            continue
        process, text = line["process"] or "", line["text"].rstrip()
        frames = open_tracebacks.get(process)
        if text == "Traceback (most recent call last):":
            open_tracebacks[process] = []
        elif frames is None:
            continue
        elif frame := _FRAME.fullmatch(text):
            frames.append(Frame(file=frame[1], line=int(frame[2]), function=frame[3] or "<module>"))
        elif text.startswith("    ") and frames:
            frames[-1].code = frames[-1].code or text.strip()
        elif last := _LAST_LINE.fullmatch(text):
            found.append(Failure(type=last[1].rpartition(".")[2], message=last[2] or "", frames=frames))
            del open_tracebacks[process]
    return found


def root_cause(raised: Failure, log: str) -> Failure:
    if not raised.is_wrapper:
        return raised
    return next((failure for failure in logged_failures(log) if not failure.is_wrapper), raised)
