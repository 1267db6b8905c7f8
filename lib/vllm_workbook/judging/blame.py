"""Whose failure is one exception?"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from ..inside.script.checks import ASKS_FOR_GPU
from ..inside.serving.server import BadStatus
from ..results.failures import Failure
from .causes import CAUSES, Kind
from .expectations import Symptom

# The last resort, for trouble that shows only in a message. Never applied to a script's own checks.
_MESSAGES = [
    ("cpu-mode", r"'_OpNamespace' '\w+' object has no attribute|Could not run '\w+::|no CPU stand-in"),
    (
        "cpu-mode",
        r"no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|CUDA (driver|error|is not)|libcuda\.so|NVML"
        r"|active drivers|(not|n't|un) ?(currently )?(support|implement|avail)\w*\b.{0,60}\b(CPU|cpu)\b"
        r"|\b(CPU|cpu)\b.{0,60}(not|n't) (support|implement)"
        r"|only (supported|available) (on|for|with) (CUDA|NVIDIA|GPU)|requires? (a |an )?(CUDA|NVIDIA|GPU)"
        r"|InterpreterError|Available memory on node|Failed to infer device type|Failed to find a kernel"
        r"|[Uu]nsupported (platform|device)|not supported on (this|the current) (platform|device)",
    ),
    (
        "machine",
        "No space left on device|Disk quota exceeded|File too large|Too many open files|Address already in use"
        "|MemoryError|out of memory|(Cannot|can't) allocate memory|Free memory on device"
        "|larger than the number of available GPUs|no kernel image|Could not find nvcc|Insufficient space in /dev/shm"
        "|unhandled (system|cuda) error|ncclSystemError|busy or unavailable|unsupported toolchain|PTX JIT|PTXAS error"
        "|ptxas.{0,20}fatal|Ninja build failed|Ninja is required|Bfloat16 is only supported on GPUs"
        "|CUBLAS_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|Error in memory profiling",
    ),
    (
        "no-model",
        r"(RepositoryNotFound|GatedRepo|LocalEntryNotFound|RevisionNotFound|HfHubHTTP|HFValidation)Error"
        r"|OfflineModeIsEnabled|huggingface\.co|not a (local folder|valid model identifier)|Invalid repository ID"
        r"|Repo id must|gated repo|Can't load (the configuration|tokenizer)",
    ),
]
_CPU_ONLY_FILE = re.compile(r"/cpu/|/_?cpu(_\w+)?\.py$|_cpu\.py$")  # a GPU never runs these
_CALL_DOES_NOT_FIT = re.compile(
    r"unexpected keyword argument|required (positional|keyword-only) argument|positional arguments? but", re.IGNORECASE
)
_STATUS_5XX = re.compile(r"^(Error code: |HTTP Error |Server error ')?5\d\d\b")
_LOST_CONTACT = re.compile("Connect|RemoteDisconnected|URLError|HTTPError|HTTPStatusError|InternalServerError|APIError")
_AT_WORK = ("vllm/v1/core/sched/", "vllm/v1/worker/", "vllm/model_executor/")
_SCRIPTS_OBJECTS = ("__main__", "scenario", "types", "unittest.mock")
_NEVER_RAN = ("SyntaxError", "IndentationError", "TabError", "NameError", "UnboundLocalError", "PackageNotFoundError")


@dataclass(frozen=True)
class Question:
    """What a run is judged against."""

    is_script: bool = True
    symptom: Symptom | str | None = None  # a script's is a regular expression, or None for any failure
    expected: Any = None  # of a scenario
    device: str = "cpu"
    patched: frozenset[str] = frozenset()  # the files that the fix changes
    text: str = ""  # the source and the arguments
    is_shell: bool = False
    server: Literal["its own", "with a client", "alone"] = "its own"  # the other two come from --serve
    has_replies: bool = False


def lost_contact(failure: Failure) -> bool:
    return bool(_LOST_CONTACT.search(failure.type))


def blame(failure: Failure, question: Question) -> str:
    """The code of its cause."""
    if _is_own_check(failure):
        return _blame_check(failure, question)
    if cause := _surroundings(failure, question):
        return cause
    if _does_not_fit(failure, question):
        return "interface"
    if failure.type in ("ImportError", "ModuleNotFoundError"):
        return _blame_import(failure, question)
    if failure.owner == "vllm":
        if failure.type == "AttributeError" and failure.lacking_in in _SCRIPTS_OBJECTS:
            return "accident"  # a stub of the script's lacks something
        if question.is_script and _is_a_refusal(failure):
            return "value-refused"
        could_not_fetch = failure.frames[-1].owner == "library" and (lost_contact(failure) or _is_network(failure))
        return "not-found" if could_not_fetch or failure.type.endswith("NotFoundError") else "vllm-exception"
    if failure.type in _NEVER_RAN:
        return "script-error"
    if lost_contact(failure) and _STATUS_5XX.match(failure.message):
        return "server-error"
    return "accident"


def _is_a_refusal(failure: Failure) -> bool:
    """vLLM turns down a value on purpose, and no engine is at work yet."""
    is_at_work = any(frame.file.startswith(_AT_WORK) for frame in failure.frames)
    raised_by_vllm = failure.deliberate and failure.frames[-1].owner == "vllm"
    on_purpose = failure.type.endswith("ValidationError") or (failure.type == "ValueError" and raised_by_vllm)
    return on_purpose and not is_at_work


def _is_own_check(failure: Failure) -> bool:
    frame = failure.blamed_frame
    if failure.type == BadStatus.__name__:
        return True
    if frame is None or frame.owner != "script":
        return False
    if frame is failure.frames[-1]:
        return failure.deliberate
    if failure.type == "CalledProcessError":  # check=True; a shell says 126 or 127 if it could not run the command
        return not re.search(r"status 12[567]\b", failure.message)
    return failure.type == "Failed" or (failure.type == "AssertionError" and "assert" in frame.code)


def _blame_check(failure: Failure, question: Question) -> str:
    is_assertion = failure.type in ("AssertionError", "Failed", BadStatus.__name__)
    if failure.origin:  # it only passes on what it caught
        cause = blame(failure.origin, question)
        if CAUSES[cause].kind is Kind.NOT_VLLMS or (cause == "accident" and not is_assertion):
            return cause
    if question.device == "cpu" and ASKS_FOR_GPU.search(failure.frames[-1].code):
        return "needs-gpu"
    # A scenario gives its findings as a value, so it raises to say that it has none.
    if failure.type == "SkipTest" or not (is_assertion or question.is_script):
        return "declined"
    return "own-check"


def blame_message(text: str, question: Question) -> str | None:
    for cause, pattern in _MESSAGES:
        if (cause != "cpu-mode" or question.device == "cpu") and re.search(pattern, text):
            return cause
    return None


def _surroundings(failure: Failure, question: Question) -> str | None:
    if cause := blame_message("\n".join([f"{failure.type}: {failure.message}", *failure.causes]), question):
        return cause
    if failure.owner == "workbook":
        return "workbook"
    if question.device != "cpu":
        return None
    files = [failure.lacking_in.replace(".", "/") + ".py", failure.vllm_frame.file if failure.vllm_frame else ""]
    in_backend = any(
        file.startswith("vllm/") and file not in question.patched and _CPU_ONLY_FILE.search(file) for file in files
    )
    in_interpreter = any(frame.file == "triton/runtime/interpreter.py" for frame in failure.frames)
    return "cpu-mode" if in_backend or in_interpreter else None


def _does_not_fit(failure: Failure, question: Question) -> bool:
    in_vllm = [frame for frame in failure.frames if frame.owner == "vllm"]
    if failure.type == "AttributeError":
        if failure.owner == "vllm":
            return in_vllm[0].function == "__getattr__" and all(frame.file == in_vllm[0].file for frame in in_vllm)
        return _is_vllms(failure.lacking_in)
    if failure.unknown_keyword and failure.unknown_keyword in re.findall(r"\w+", question.text):
        return True
    only_passed_on = failure.owner != "vllm" or all(re.search(r"\(.*\*\w", frame.code) for frame in in_vllm)
    return only_passed_on and bool(_CALL_DOES_NOT_FIT.search(failure.message))


def _blame_import(failure: Failure, question: Question) -> str:
    if failure.owner != "vllm":
        return "interface" if _is_vllms(failure.lacking_in) else "missing-module"
    if failure.type == "ImportError" and _is_vllms(failure.lacking_in):
        return "vllm-exception"
    # The fix may be to do without the module.
    return "not-found" if failure.vllm_frame and failure.vllm_frame.file in question.patched else "missing-module"


def _is_network(failure: Failure) -> bool:
    return failure.frames[-1].file.partition("/")[0] in ("requests", "urllib3", "httpx", "httpcore", "aiohttp")


def _is_vllms(module: str) -> bool:
    return module.partition(".")[0] == "vllm"
