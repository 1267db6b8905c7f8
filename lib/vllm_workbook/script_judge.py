"""Gives one run of a user's script its outcome. Pure: no files, no processes."""

import re
import signal
from dataclasses import dataclass

from .inside.tracebacks import choose_cause
from .judge import is_missing_kernel, is_our_trouble, summarise
from .result import Outcome
from .runner.failures import Failure, logged_failures
from .runner.output import tidy
from .runner.run import Run

TIMEOUT = "timeout"  # as --symptom, means a hang
_CANNOT_JUDGE = 125
_NEEDS_A_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|CUDA (driver|error|is not)|libcuda\.so|NVML|active drivers"
    r"|(not|n't|un) ?(currently )?(support|implement|avail)\w*\b.{0,60}\b(CPU|cpu)\b"
    r"|\b(CPU|cpu)\b.{0,60}(not|n't) (support|implement)"
    r"|only (supported|available) (on|for|with) (CUDA|NVIDIA|GPU)|requires? (a |an )?(CUDA|NVIDIA|GPU)"
    r"|InterpreterError|Available memory on node|Failed to infer device type|Failed to find a kernel"
)
# A GPU never runs these files. A failure in one counts only if the fix is about that file.
_CPU_ONLY_FILE = re.compile(r"/cpu/|/_?cpu(_\w+)?\.py$|_cpu\.py$")
_GPU_TOO_SMALL = re.compile("larger than the number of available GPUs|no kernel image|Could not find nvcc")
_NO_MODEL = re.compile(
    r"(RepositoryNotFound|GatedRepo|LocalEntryNotFound|RevisionNotFound|HfHubHTTP|HFValidation)Error|OfflineModeIsEnabled"
    r"|huggingface\.co|not a (local folder|valid model identifier)|Invalid repository ID|Repo id must|gated repo"
    r"|Can't load (the configuration|tokenizer)"
)
_OTHER_RELEASE = re.compile(
    r"unexpected keyword argument|required (positional|keyword-only) argument|positional arguments? but"
)
_SCRIPT_MISTAKES = {
    "NameError",
    "UnboundLocalError",
    "FileNotFoundError",
    "PermissionError",
    "EOFError",
    "PackageNotFoundError",
}
_LOST_CONTACT = re.compile("Connect|RemoteDisconnected|URLError|HTTPError|HTTPStatusError|InternalServerError|APIError")


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    detail: str
    failure: Failure | None = None
    warning: str = ""


def judge_script(run: Run, log: str, symptom: str | None, device: str, patched: frozenset[str]) -> Judgement:
    """A hang is `could-not-run` unless it is the symptom; `Check` may revise that once it has both arms."""
    if run.ending == "aborted" or run.status == -signal.SIGKILL:
        return Judgement("could-not-run", run.detail)
    failed = run.ending != "returned" or run.value != 0
    errors = [Failure(**error) for error in run.events.get("error", []) if error["fatal"]]
    printed = [] if failed and errors else logged_failures(log)
    for error in errors + [each.relative_to() for each in printed]:
        # A script that ends well may have caught its own mistakes, but not ours.
        if why := set_up_trouble(error, run, device, patched, own_mistakes=failed and error in errors):
            return Judgement("could-not-run", f"{why}: {str(error)[:300]}", error)
    if why := _unjudgeable(run, log):
        return Judgement("could-not-run", why)

    failure = _cause(run) if failed else None
    if failure and failure.is_wrapper and "Fatal Python error" not in log and symptom is None:
        return Judgement("could-not-run", f"an engine process died with no exception, perhaps out of memory: {failure}")
    detail = run.detail or (summarise(failure) if failure else _exit_detail(run.value, log))
    if run.ending == "hung" and symptom == TIMEOUT:
        return Judgement("symptom", detail)
    if symptom not in (None, TIMEOUT) and (line := _search(str(symptom), [detail if failed else "", log])):
        return Judgement("symptom", detail if failure else f"the output has: {line}", failure)
    if run.ending == "hung":
        return Judgement("could-not-run", detail)
    if failed:
        return Judgement("symptom" if symptom is None else "other-failure", detail, failure)
    if symptom not in (None, TIMEOUT) and re.search(r"^\[\.\.\. \d+ bytes left out", log, re.MULTILINE):
        return Judgement("could-not-run", "the output is too long to search whole for the symptom")
    return Judgement("healthy", "exit status 0", warning=_warning(run, printed, symptom))


def set_up_trouble(failure: Failure, run: Run, device: str, patched: frozenset[str], own_mistakes: bool) -> str | None:
    text = "\n".join([f"{failure.type}: {failure.message}", *failure.causes])
    frame = failure.vllm_frame
    known = [each.file for each in failure.frames if each.file.startswith(("vllm/", "vllm_workbook/inside/cpu/"))]
    if device == "cpu":
        capped = "True" in run.events.get("cache-capped", []) and "KV cache" in text
        in_stand_in = bool(known) and known[-1].startswith("vllm_workbook/") and not known[-1].endswith("__init__.py")
        in_cpu_backend = frame and frame.file not in patched and _CPU_ONLY_FILE.search(frame.file)
        in_interpreter = any(each.file == "triton/runtime/interpreter.py" for each in failure.frames)
        if (
            _NEEDS_A_GPU.search(text)
            or capped
            or in_stand_in
            or in_cpu_backend
            or in_interpreter
            or is_missing_kernel(text)
        ):
            return "CPU mode cannot run this"
    if is_our_trouble(failure) or _GPU_TOO_SMALL.search(text):
        return "this machine cannot run it"
    if _NO_MODEL.search(text):
        return "a model could not be fetched"
    if not own_mistakes or (frame and frame.file in patched):
        return None
    if failure.type == "ModuleNotFoundError" or (failure.type == "ImportError" and not frame):
        return "a module is missing"
    if frame:
        return None
    if failure.type in ("SyntaxError", "IndentationError", "TabError", *_SCRIPT_MISTAKES):
        return "the script itself fails"
    drifted = failure.type == "AttributeError" and "'NoneType'" not in text
    return "the script does not fit this release's interface" if drifted or _OTHER_RELEASE.search(text) else None


def _unjudgeable(run: Run, log: str) -> str | None:
    if run.value == _CANNOT_JUDGE:
        return f"the script could not judge ({_exit_detail(_CANNOT_JUDGE, log)})"
    if run.value == 2 and (usage := run.events.get("usage")):
        return f"the script refused its arguments: {usage[0]}. Give them after --"
    if "tests" not in run.events or run.ending != "returned":
        return None
    results = [result for _, result in run.events.get("test", [])]
    in_vllm = any(Failure(**error).vllm_frame for error in run.events.get("error", []))
    if "failed" in results or (run.value in (1, 2) and in_vllm) or (run.value == 0 and "passed" in results):
        return None
    if run.value in (0, 5):
        return "every test was skipped" if results else "pytest collected no test"
    return f"pytest could not run the tests ({_exit_detail(run.value, log)})"


def _cause(run: Run) -> Failure | None:
    """The script's own exception, unless that only says that something died in another process."""
    errors = run.events.get("error", [])
    own = next((Failure(**error) for error in errors if error["main"] and error["fatal"]), None)
    elsewhere = [error for error in errors if not (error["main"] and error["fatal"])]
    if own and not (own.is_wrapper or _LOST_CONTACT.search(own.type)):
        # A script that only saw its server go has no vLLM frame of its own.
        elsewhere = [] if own.vllm_frame else [error for error in elsewhere if error["fatal"]]
    cause = choose_cause(elsewhere)
    return Failure(**cause) if cause else own


def _search(symptom: str, texts: list[str]) -> str | None:
    for text in texts:
        if found := re.search(symptom, text, re.MULTILINE):
            start = text.rfind("\n", 0, found.start()) + 1
            return text[max(start, found.start() - 100) :].partition("\n")[0][:300] or found[0]
    return None


def _exit_detail(status: int, log: str) -> str:
    last_line = "".join(tidy(log[-100_000:])[-1:])[:300]
    return f"exit status {status}" + (f" after: {last_line}" if last_line else "")


def _warning(run: Run, printed: list[Failure], symptom: str | None) -> str:
    if printed and symptom is None:
        return f"it exited 0 but printed a traceback ({printed[0]}); if that is the defect, name it with --symptom"
    return "" if "imported" in run.events else "it never imported vLLM"
