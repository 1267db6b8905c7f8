"""Finds exceptions in vLLM's logs, where a worker's is all that tells why an engine died."""

import re
from typing import Any

ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# What is raised when the real exception happened in another process.
_WRAPPER = re.compile(
    "EngineDeadError|EngineGenerateError|ServerDied|Engine core initialization failed"
    "|Worker failed with error|WorkerProc initialization failed|EngineCore encountered an issue"
)
_PREFIX = re.compile(
    r"(?P<process>\([^()]*pid=\d+\) ?)*(\[rank\d+\]: ?)?"
    r"((?P<level>[A-Z]+) \d\d-\d\d [\d:]+ (?P<logger>\[[^\]]+\]) ?)?(?P<text>.*)"
)
_FRAME = re.compile(r'  File "(.*)", line (\d+)(?:, in (.*))?')
_LAST_LINE = re.compile(r"([A-Za-z_][\w.]*)(?:: ?(.*))?")
FATAL = re.compile("EngineCore (failed to start|encountered a fatal)|WorkerProc (failed|hit an exception)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")


def is_wrapper(error: dict[str, Any]) -> bool:
    return bool(_WRAPPER.search(f"{error['type']}: {error['message']}"))


def logged_errors(log: str) -> list[dict[str, Any]]:
    """The tracebacks in a log, in order of their ends, each as its `type`, `message`, `frames` and `fatal`.

    Those logged as mere warnings are left out, and so are those that were caught and raised as something
    more telling.
    """
    found: list[dict[str, Any]] = []
    unfinished: dict[str, list[dict[str, Any]]] = {}  # by process, because their lines interleave
    latest: dict[str, dict[str, Any]] = {}
    handled: dict[str, dict[str, Any] | None] = {}
    introduction: dict[str, str] = {}  # the last line before a chain of tracebacks
    fatal_loggers: set[str] = set()
    for raw in ESCAPES.sub("", log).split("\n"):
        line = _PREFIX.match(raw)
        if line is None or line["level"] in ("DEBUG", "INFO", "WARNING"):
            continue
        logger, text = line["logger"] or "", line["text"].rstrip()
        process, begins = f"{line['process'] or ''}{logger}", text == "Traceback (most recent call last):"
        if logger and not begins and process not in unfinished:
            # A process writes its name and its line apart, so a line can have another's name, or none.
            writers = [other for other in unfinished if other.endswith(logger)]
            process = writers[0] if len(writers) == 1 and not FATAL.search(text) else process
        if logger and FATAL.search(text):
            fatal_loggers.add(logger)
        frames = unfinished.get(process)
        if begins:
            unfinished[process] = []
        elif frames is None:
            if text.startswith(_CHAINED):
                handled[process] = latest.get(process)
            elif text:
                introduction[process] = text
        elif frame := _FRAME.fullmatch(text):
            frames.append({"file": frame[1], "line": int(frame[2]), "function": frame[3] or "<module>", "code": ""})
        elif text.startswith("    ") and frames:
            frames[-1]["code"] = frames[-1]["code"] or text.strip()
        elif last := _LAST_LINE.fullmatch(text):
            error = {"type": last[1].rpartition(".")[2], "message": last[2] or "", "frames": unfinished.pop(process)}
            # vLLM also logs errors that it survives. An uncaught one has no level, unless uvicorn caught it.
            error["fatal"] = logger in fatal_loggers if logger else "ASGI" not in introduction.get(process, "")
            if (earlier := handled.pop(process, None)) and not is_wrapper(error):
                found = [other for other in found if other is not earlier]
            elif earlier and error["type"] == "ServerDied":  # what a client saw of the death is not its cause
                earlier["fatal"] = False
            found.append(error)
            latest[process] = error
    return found


def first_cause(log: str) -> dict[str, Any] | None:
    return choose_cause(logged_errors(log))


def choose_cause(errors: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The first error that ended a process, or failing that the first of all. Wrappers do not count."""
    causes = [error for error in errors if not is_wrapper(error)]
    return next((error for error in causes if error["fatal"]), causes[0] if causes else None)
