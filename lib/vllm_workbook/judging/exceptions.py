"""What one exception can show. The table of rules puts these tests to use."""

import re

from ..inside.serving.server import BadStatus
from ..results.failures import Failure
from .question import Question

# The last resort, for trouble that shows only in a message. Never applied to a script's own checks.
_MESSAGES = {
    "cpu-mode": (
        r"'_OpNamespace' '\w+' object has no attribute|Could not run '\w+::|no CPU stand-in"
        r"|no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|CUDA (driver|error|is not)|libcuda\.so|NVML"
        r"|active drivers|(not|n't|un) ?(currently )?(support|implement|avail)\w*\b.{0,60}\b(CPU|cpu)\b"
        r"|\b(CPU|cpu)\b.{0,60}(not|n't) (support|implement)"
        r"|only (supported|available) (on|for|with) (CUDA|NVIDIA|GPU)|requires? (a |an )?(CUDA|NVIDIA|GPU)"
        r"|InterpreterError|Available memory on node|Failed to infer device type|Failed to find a kernel"
        r"|[Uu]nsupported (platform|device)|not supported on (this|the current) (platform|device)"
    ),
    "machine": (
        "No space left on device|Disk quota exceeded|File too large|Too many open files|Address already in use"
        "|MemoryError|out of memory|(Cannot|can't) allocate memory|Free memory on device"
        "|larger than the number of available GPUs|no kernel image|Could not find nvcc|Insufficient space in /dev/shm"
        "|unhandled (system|cuda) error|ncclSystemError|busy or unavailable|unsupported toolchain|PTX JIT|PTXAS error"
        "|ptxas.{0,20}fatal|Ninja build failed|Ninja is required|Bfloat16 is only supported on GPUs"
        "|CUBLAS_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|Error in memory profiling"
    ),
    "no-model": (
        r"(RepositoryNotFound|GatedRepo|LocalEntryNotFound|RevisionNotFound|HfHubHTTP|HFValidation)Error"
        r"|OfflineModeIsEnabled|huggingface\.co|not a (local folder|valid model identifier)|Invalid repository ID"
        r"|Repo id must|gated repo|Can't load (the configuration|tokenizer)"
    ),
}
_CPU_ONLY_FILE = re.compile(r"/cpu/|/_?cpu(_\w+)?\.py$|_cpu\.py$")  # a GPU never runs these
_CALL_DOES_NOT_FIT = re.compile(
    r"unexpected keyword argument|required (positional|keyword-only) argument|positional arguments? but", re.IGNORECASE
)
_STATUS_5XX = re.compile(r"^(Error code: |HTTP Error |Server error ')?5\d\d\b")
_LOST_CONTACT = re.compile("Connect|RemoteDisconnected|URLError|HTTPError|HTTPStatusError|InternalServerError|APIError")
_BROKE_OFF = ("ChunkedEncodingError", "ClientPayloadError", "IncompleteRead", "ProtocolError", "RemoteProtocolError")
_AT_WORK = ("vllm/v1/core/sched/", "vllm/v1/worker/", "vllm/model_executor/")
_SCRIPTS_OBJECTS = ("__main__", "scenario", "types", "unittest.mock")
_LACKS_ITS_OWN = re.compile(r"No module named 'vllm\.(?!_|vllm_flash_attn|third_party)")  # those come from a build
_NEVER_RAN = ("SyntaxError", "IndentationError", "TabError", "NameError", "UnboundLocalError", "PackageNotFoundError")
_LOADS_A_MODEL = ("vllm/transformers_utils/", "vllm/tokenizers/", "vllm/model_executor/model_loader/")
_CLIENTS = ("requests", "urllib3", "httpx", "httpcore", "aiohttp")


def says(cause: str, text: str, question: Question) -> bool:
    return (cause != "cpu-mode" or question.device == "cpu") and bool(re.search(_MESSAGES[cause], text))


def told_by(failure: Failure) -> str:
    return "\n".join([f"{failure.type}: {failure.message}", *failure.causes])


def broke_off(failure: Failure) -> bool:
    """What the HTTP clients raise when a response ends before its body does."""
    return failure.type in _BROKE_OFF


def lost_contact(failure: Failure) -> bool:
    return broke_off(failure) or bool(_LOST_CONTACT.search(failure.type))


def is_an_assertion(failure: Failure) -> bool:
    return failure.type in ("AssertionError", "Failed", BadStatus.__name__)


def is_own_check(failure: Failure) -> bool:
    frame = failure.blamed_frame
    if frame is None or frame.owner != "script":
        return failure.type == BadStatus.__name__
    if frame is failure.frames[-1]:
        return failure.deliberate
    if failure.type == "CalledProcessError":  # check=True; a shell says 126 or 127 if it could not run the command
        return not re.search(r"status 12[567]\b", failure.message)
    is_for_tests = any(re.search("test|mock", each.file) for each in failure.frames if each.owner == "library")
    return failure.type == "Failed" or (failure.type == "AssertionError" and is_for_tests)


def is_cpu_modes(failure: Failure, question: Question) -> bool:
    files = [failure.lacking_in.replace(".", "/") + ".py", failure.vllm_frame.file if failure.vllm_frame else ""]
    in_backend = any(_CPU_ONLY_FILE.search(file) for file in set(files) - question.patched if file.startswith("vllm/"))
    in_interpreter = any(frame.file == "triton/runtime/interpreter.py" for frame in failure.frames)
    is_there = question.device == "cpu" and failure.owner != "workbook" and (in_backend or in_interpreter)
    return is_there or says("cpu-mode", told_by(failure), question)


def does_not_fit(failure: Failure, question: Question) -> bool:
    in_vllm = [frame for frame in failure.frames if frame.owner == "vllm"]
    if failure.type == "AttributeError" and failure.owner == "vllm":
        return in_vllm[0].function == "__getattr__" and all(frame.file == in_vllm[0].file for frame in in_vllm)
    if failure.lacking_in:
        return failure.owner != "vllm" and _is_vllms(failure.lacking_in)
    only_passed_on = failure.owner != "vllm" or all(re.search(r"\(.*\*\w", frame.code) for frame in in_vllm)
    is_a_misfit = only_passed_on and bool(_CALL_DOES_NOT_FIT.search(failure.message))
    return is_a_misfit or failure.unknown_keyword in question.options


def lacks_a_module(failure: Failure, question: Question) -> bool:
    """Unless the fix may be to do without it."""
    is_patched = failure.owner == "vllm" and failure.vllm_frame and failure.vllm_frame.file in question.patched
    lacks_a_name = failure.type == "ImportError" and not _is_vllms(failure.lacking_in)
    return (failure.type == "ModuleNotFoundError" or lacks_a_name) and not is_patched


def never_ran(failure: Failure, _: Question) -> bool:
    return failure.owner != "vllm" and failure.type in _NEVER_RAN


def is_a_5xx(failure: Failure, _: Question) -> bool:
    return failure.owner != "vllm" and lost_contact(failure) and bool(_STATUS_5XX.match(failure.message))


def is_an_accident(failure: Failure, question: Question) -> bool:
    if failure.owner == "vllm":  # a stub of the script's lacks something
        return failure.type == "AttributeError" and failure.lacking_in in _SCRIPTS_OBJECTS
    return not (is_a_5xx(failure, question) or failure.is_wrapper)


def is_a_refusal(failure: Failure, question: Question) -> bool:
    """vLLM turns down a value on purpose, and no engine is at work yet."""
    is_at_work = any(frame.file.startswith(_AT_WORK) for frame in failure.frames)
    raised_by_vllm = failure.deliberate and failure.frames[-1].owner == "vllm"
    on_purpose = failure.type.endswith("ValidationError") or (failure.type == "ValueError" and raised_by_vllm)
    return question.is_script and failure.owner == "vllm" and on_purpose and not is_at_work


def could_not_get(failure: Failure, _: Question) -> bool:
    """A module of vLLM's own, such as one that a patch forgot, is not something that it fetches."""
    if failure.owner != "vllm" or _LACKS_ITS_OWN.match(failure.message):
        return False
    is_network = _library_of(failure) in _CLIENTS or (failure.frames[-1].owner == "library" and lost_contact(failure))
    lacks_a_name = failure.type == "ImportError" and not _is_vllms(failure.lacking_in)
    return is_network or lacks_a_name or failure.type.endswith("NotFoundError")


def could_not_read_a_model(failure: Failure, _: Question) -> bool:
    """vLLM's loader said so, or handed the files to a library that did."""
    frame = failure.vllm_frame
    is_loading = frame is not None and frame.file.startswith(_LOADS_A_MODEL)
    is_said = failure.deliberate and failure.type != "AssertionError"
    return failure.owner == "vllm" and is_loading and (is_said or _library_of(failure) != "")


def _library_of(failure: Failure) -> str:
    return failure.frames[-1].file.partition("/")[0] if failure.frames[-1].owner == "library" else ""


def _is_vllms(module: str) -> bool:
    return module.partition(".")[0] == "vllm"
