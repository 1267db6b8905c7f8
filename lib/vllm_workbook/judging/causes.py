"""Every reason why a run ends as it does, or a verdict is withheld. Other code reads the codes, never the words."""

import enum
from dataclasses import dataclass


class Kind(enum.Enum):
    HEALTHY = enum.auto()
    VLLMS = enum.auto()  # vLLM's doing
    UNPROVEN = enum.auto()  # vLLM's doing only if the symptom names it, or if the fix cures it
    NOT_VLLMS = enum.auto()
    NO_EVIDENCE = enum.auto()  # of a verdict, and not of one run


@dataclass(frozen=True)
class Cause:
    kind: Kind
    meaning: str
    next_step: str = ""


_NAME_IT = "If that is the defect, name it with --symptom or give a patch that cures it."

CAUSES = {
    "passed": Cause(Kind.HEALTHY, "it ended well"),
    "vllm-exception": Cause(Kind.VLLMS, "vLLM's code raised an exception"),
    "own-check": Cause(Kind.VLLMS, "one of its own checks failed"),
    "wrong-answer": Cause(Kind.VLLMS, "it returned a wrong answer"),
    "stall": Cause(Kind.VLLMS, "the engine made no progress"),
    "crash": Cause(Kind.VLLMS, "the process crashed"),
    "server-error": Cause(Kind.VLLMS, "the server answered with a 5xx status"),
    "symptom-printed": Cause(Kind.VLLMS, "it printed the symptom"),
    "accident": Cause(Kind.UNPROVEN, "its own code failed, and not in a check", f"Mend that line. {_NAME_IT}"),
    "hang": Cause(
        Kind.UNPROVEN,
        "it did not end",
        "Raise --timeout if it is only slow. If the hang is the defect, give --symptom timeout.",
    ),
    "value-refused": Cause(Kind.UNPROVEN, "vLLM refused a value", f"Correct the value. {_NAME_IT}"),
    "not-found": Cause(Kind.UNPROVEN, "vLLM could not get what it was to load", f"Supply it. {_NAME_IT}"),
    "engine-vanished": Cause(
        Kind.UNPROVEN, "an engine process ended with no exception", f"Check the machine's memory. {_NAME_IT}"
    ),
    "engine-not-ready": Cause(
        Kind.UNPROVEN, "it gave up while the engine was starting", f"Let it wait longer. {_NAME_IT}"
    ),
    "no-engine-starts": Cause(
        Kind.UNPROVEN,
        "a tiny known-good engine fails to start in the same way",
        "Run `vllm-workbook doctor`, and look at the machine's driver, memory and /dev/shm.",
    ),
    "server-not-started": Cause(
        Kind.UNPROVEN, "the server did not start, so no request was tried", f"Mend its command. {_NAME_IT}"
    ),
    "no-answer": Cause(
        Kind.UNPROVEN, "the client gave up waiting for the server", f"Let it wait longer, if it is slow. {_NAME_IT}"
    ),
    "before-the-reply": Cause(
        Kind.UNPROVEN,
        "it failed before the model said the dictated reply",
        f"Check that the model suits the request, and has the parser's special tokens. {_NAME_IT}",
    ),
    "misdirected": Cause(
        Kind.UNPROVEN, "a request went astray", f"Check its path, its model's name and its key. {_NAME_IT}"
    ),
    "miniature": Cause(
        Kind.UNPROVEN, "the model's own code failed, and the miniature may be why", f"Try the real model. {_NAME_IT}"
    ),
    "random-weights": Cause(
        Kind.UNPROVEN,
        "a check failed, and it may rest on what random weights said",
        f"Dictate the answer with --reply. {_NAME_IT}",
    ),
    "confined": Cause(
        Kind.UNPROVEN,
        "it is confined, and was refused something",
        "If you have read the code and trust it, give --trust. In a drafted notebook, list a file of yours in `files`.",
    ),
    "no-server": Cause(
        Kind.NOT_VLLMS,
        "no server answered",
        "Give the server's command with --serve. A script that starts its own must wait for /health.",
    ),
    "no-request": Cause(
        Kind.NOT_VLLMS,
        "the server got no request",
        "Give the client the server's port. A shell script must start its server in the background, or use --serve.",
    ),
    "missing-command": Cause(Kind.NOT_VLLMS, "a command is missing", "Install it, or do without it."),
    "reply-refused": Cause(
        Kind.NOT_VLLMS, "the request's grammar does not allow the dictated reply", "Give a --reply that it allows."
    ),
    "too-large": Cause(Kind.NOT_VLLMS, "the model does not fit this machine", "Give --miniature."),
    "no-miniature": Cause(
        Kind.NOT_VLLMS, "no miniature could be made", "Name a small model of the same family, without --miniature."
    ),
    "interface": Cause(
        Kind.NOT_VLLMS,
        "it does not fit this release's interface",
        "Use only what stock has, or choose the release that it was written for.",
    ),
    "missing-module": Cause(Kind.NOT_VLLMS, "a module is missing", "Add its package with --with, or do without it."),
    "script-error": Cause(Kind.NOT_VLLMS, "the script itself fails", "Mend that line."),
    "usage": Cause(Kind.NOT_VLLMS, "the script refused its arguments", "Give them after --."),
    "declined": Cause(Kind.NOT_VLLMS, "it said that it could not judge", "Its log should say what it lacks."),
    "no-test-ran": Cause(
        Kind.NOT_VLLMS, "pytest could not run the tests", "Make at least one test run here; the log says what stops it."
    ),
    "needs-gpu": Cause(Kind.NOT_VLLMS, "it asks for a GPU", "Remove that condition, or run it on a GPU."),
    "cpu-mode": Cause(
        Kind.NOT_VLLMS,
        "CPU mode cannot run this",
        "Run it on a GPU, or leave that feature out. --miniature leaves out quantisation.",
    ),
    "machine": Cause(
        Kind.NOT_VLLMS,
        "this machine cannot run it",
        "Give it what it lacks, such as memory or a larger --shm-size. `vllm-workbook doctor` may tell more.",
    ),
    "killed": Cause(Kind.NOT_VLLMS, "a process was killed", "Free some memory, or use a smaller model."),
    "no-model": Cause(
        Kind.NOT_VLLMS,
        "a model could not be fetched",
        "Check its name, your access to it and the network. With --miniature, no weights are fetched.",
    ),
    "workbook": Cause(
        Kind.NOT_VLLMS,
        "the workbook's own code failed",
        "Run `vllm-workbook doctor --vllm BUILD`, and report this to the workbook, not to vLLM.",
    ),
    "aborted": Cause(Kind.NOT_VLLMS, "the run was not carried out", "Remove that obstacle, and run it again."),
    "wrong-build": Cause(
        Kind.NOT_VLLMS,
        "a process may have run another vLLM",
        "Start children with sys.executable, without -I or -E, and leave them PYTHONPATH.",
    ),
    "not-called": Cause(
        Kind.NOT_VLLMS,
        "it never called vLLM",
        "Make it call vLLM's code before it checks; an import is not enough. A client needs --serve.",
    ),
    "output-too-long": Cause(Kind.NOT_VLLMS, "the output is too long to search for the symptom", "Make it print less."),
    "stopped": Cause(Kind.NO_EVIDENCE, "the run stopped early", "Remove that obstacle, and run it again."),
    "lacks-feature": Cause(Kind.NO_EVIDENCE, "the release lacks the feature", "Choose a later release."),
    "no-stock-arm": Cause(Kind.NO_EVIDENCE, "no stock arm ran", "Run one."),
    "no-control": Cause(Kind.NO_EVIDENCE, "no control ran", "Add one: the scenario with its trigger taken away."),
    "control-failed": Cause(
        Kind.NO_EVIDENCE, "a control fails on stock", "Mend the control, or what it is expected to give."
    ),
    "other-failure": Cause(
        Kind.NO_EVIDENCE, "stock fails in another way", "Remove that failure, or name it as the symptom."
    ),
    "no-trigger": Cause(
        Kind.NO_EVIDENCE, "the trigger was not reached", "Change the scenario until its preconditions hold."
    ),
    "left-out": Cause(
        Kind.NO_EVIDENCE,
        "a part was left out",
        "Change the script so that this part runs and can make it fail. If the part needs a GPU, use one.",
    ),
    "unpaired": Cause(
        Kind.NO_EVIDENCE, "stock and fixed had different inputs", "Run both arms again, with the same inputs."
    ),
    "not-built": Cause(
        Kind.NO_EVIDENCE,
        "the fix changes compiled code that did not run",
        "Build each state in its own working tree and run on a GPU, or give only the Python changes as --patch.",
    ),
    "shared-file": Cause(
        Kind.NO_EVIDENCE,
        "one run read what another wrote",
        "Delete that file, and keep such files in a folder from tempfile.mkdtemp().",
    ),
    "less-was-tried": Cause(
        Kind.NO_EVIDENCE, "the fixed arm tried less than stock", "Find out why the fix makes it skip that."
    ),
    "new-traceback": Cause(
        Kind.NO_EVIDENCE,
        "the fix brings a new exception",
        "Mend the fix. If the exception is meant, catch its exact type, and do not print its traceback.",
    ),
    "no-reach": Cause(
        Kind.NO_EVIDENCE, "no changed line ran", "Check that this is the right patch, and that the script reaches it."
    ),
    "no-reversal": Cause(
        Kind.NO_EVIDENCE,
        "stock did not fail again",
        "If the failure comes and goes, give --repeat 20. Otherwise look for what one run leaves for the next.",
    ),
    "too-few-runs": Cause(Kind.NO_EVIDENCE, "the counts could be chance", "Run both arms more often, with --repeat."),
    "upstream-undecided": Cause(
        Kind.NO_EVIDENCE, "vLLM's own tests could not be compared", "Name tests that run here, or raise --timeout."
    ),
}


def with_next_step(cause: str, why: str) -> str:
    """The reason of an inconclusive verdict."""
    stop = "" if why.endswith((".", "?", "!")) else "."
    return f"{why}{stop} Next: {CAUSES[cause].next_step}"
