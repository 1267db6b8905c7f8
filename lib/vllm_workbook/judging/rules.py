"""The table of rules for one run. Each row is tested by itself, and the most cautious kind that holds decides."""

from dataclasses import dataclass
from functools import partial

from ..inside import events
from ..results.failures import Failure
from ..results.run import Run
from . import exceptions, signs
from .causes import MISSING_EVIDENCE, Cause, Kind
from .exceptions import says, told_by
from .facts import Facts, told
from .question import Question

_NAME_IT = "If that is the defect, name it with --symptom or give a patch that cures it."

# fmt: off
RULES: dict[Kind, list[Cause]] = {
    Kind.NOT_VLLMS: [
        Cause("aborted", "the run was not carried out", "Remove that obstacle, and run it again.",
              lambda facts: facts.run.ending == "aborted"),
        Cause("wrong-build", "a process may have run another vLLM",
              "Start children with sys.executable, without -I or -E, and leave them PYTHONPATH.",
              lambda facts: facts.run.ending == "wrong-build" and facts.run.detail),
        Cause("too-large", "the model does not fit this machine", "Give --miniature.",
              partial(signs.model_refused, "too-large")),
        Cause("no-miniature", "no miniature could be made", "Name a small model of that family, without --miniature.",
              partial(signs.model_refused, "no-miniature")),
        Cause("cpu-mode", "CPU mode cannot run this",
              "Run it on a GPU, or leave that feature out.",
              partial(signs.surroundings, "cpu-mode"), exceptions.is_cpu_modes),
        Cause("machine", "this machine cannot run it",
              "Give it what it lacks, such as memory or a larger --shm-size. `vllm-workbook doctor` may tell more.",
              partial(signs.surroundings, "machine"), lambda error, asked: says("machine", told_by(error), asked)),
        Cause("no-model", "a model could not be fetched",
              "Check its name, the network, and that HF_TOKEN gives access to it.",
              partial(signs.surroundings, "no-model"), lambda error, asked: says("no-model", told_by(error), asked)),
        Cause("workbook", "the workbook's own code failed",
              "Run `vllm-workbook doctor --vllm BUILD`, and report this to the workbook, not to vLLM.",
              lambda facts: "".join(each.detail for each in facts.run.all(events.HookFailed)[:1]),
              lambda error, _: error.owner == "workbook"),
        Cause("declined", "it said that it could not judge", "Its log should say what it lacks.", signs.declined),
        Cause("killed", "a process was killed", "Free some memory, or use a smaller model.", signs.killed),
        Cause("missing-command", "a command is missing", "Install it, or do without it.",
              lambda facts: "".join(each.name for each in facts.run.all(events.CommandMissing)[:1])),
        Cause("reply-refused", "the request's grammar does not allow the dictated reply",
              "Give one that it allows, if the defect can show so. A stop string or max_tokens can cut it short.",
              lambda facts: events.ReplyGiven("refused") in facts.run.all(events.ReplyGiven)),
        Cause("interface", "it does not fit this release's interface",
              "Use only what stock has, or choose the release that it was written for.",
              partial(signs.arguments_refused, "interface"), exceptions.does_not_fit),
        Cause("missing-module", "a module is missing", "Add its package with --with, or do without it.",
              signs.package_missing, exceptions.lacks_a_module),
        Cause("script-error", "the script itself fails", "Mend that line.", signs.shell_error, exceptions.never_ran),
        Cause("usage", "the script refused its arguments", "Give them after --.",
              partial(signs.arguments_refused, "usage")),
        Cause("needs-gpu", "it asks for a GPU", "Remove that condition, or run it on a GPU.", signs.needs_gpu),
        Cause("no-test-ran", "pytest could not run the tests", "Make one run here. The log says what stops it.",
              signs.no_test_ran),
        Cause("no-request", "the server got no request",
              "Mend any error of the client's, and give it the server's port. "
              "A shell script must start its server in the background.",
              signs.no_request),
        Cause("no-server", "no server answered",
              "Give the server's command with --serve. A script that starts its own must wait for /health.",
              signs.no_server),
        Cause("not-called", "it never called vLLM",
              "Make it call vLLM's code before it checks; an import is not enough. A client needs --serve.",
              signs.not_called),
        Cause("output-too-long", "the output is too long to search for the symptom", "Make it print less.",
              signs.output_too_long),
    ],
    Kind.UNPROVEN: [
        Cause("confined", "it is confined, and was refused something",
              "If you trust the code, give --trust. In a drafted notebook, list a file of yours in `files`.",
              lambda facts: facts.run.has(events.Refused) and (facts.has_failed or facts.failure is not None)),
        Cause("no-engine-starts", "a tiny known-good engine fails to start in the same way",
              "Run `vllm-workbook doctor`, and look at the machine's driver, memory and /dev/shm.",
              lambda facts: facts.run.has(events.CanaryFailedAlike)),
        Cause("no-answer", "the client gave up waiting for the server", f"Let it wait longer. {_NAME_IT}",
              signs.gave_up_waiting),
        Cause("accident", "its own code failed, and not in a check", f"Mend that line. {_NAME_IT}",
              signs.shell_accident, exceptions.is_an_accident),
        Cause("model-files", "the model's files could not be read", f"Check that all of them are there. {_NAME_IT}",
              None, exceptions.could_not_read_a_model),
        Cause("value-refused", "vLLM refused a value", f"Correct the value. {_NAME_IT}",
              partial(signs.arguments_refused, "value-refused"), exceptions.is_a_refusal),
        Cause("not-found", "vLLM could not get what it was to load", f"Supply it. {_NAME_IT}",
              None, exceptions.could_not_get),
        Cause("hang", "it did not end", "Raise --timeout if it is slow. If it is the defect, give --symptom timeout.",
              lambda facts: facts.run.ending == "hung" and not facts.failure),
        Cause("engine-vanished", "an engine process ended with no exception", f"Check the free memory. {_NAME_IT}",
              signs.vanished),
        Cause("server-not-started", "the server did not start for its client", f"Mend its command. {_NAME_IT}",
              lambda facts: "never started" in facts.server_states
              and (facts.question.server == "with a client" or facts.plainly == "own-check")),
        Cause("engine-not-ready", "it gave up while the engine was starting", f"Let it wait longer. {_NAME_IT}",
              lambda facts: facts.plainly == "own-check" and facts.run.starting_engine is not None),
        Cause("misdirected", "a request went astray", f"Check its path, its model's name and its key. {_NAME_IT}",
              signs.misdirected),
        Cause("before-the-reply", "it failed before the model said the dictated reply",
              f"Check that the model suits the request, and has the parser's special tokens. {_NAME_IT}",
              signs.before_the_reply),
        Cause("miniature", "the model's own code failed, and the miniature may be why",
              f"Try the real model. {_NAME_IT}", signs.in_a_miniature),
        Cause("random-weights", "a check failed, and it may rest on what random weights said",
              f"Dictate the answer with --reply. {_NAME_IT}", signs.rests_on_weights),
        Cause("swallowed", "a check failed, and the script went on to exit 0",
              "Mend what it found, or make it fail the script.", signs.swallowed),
    ],
    Kind.VLLMS: [
        Cause("crash", "the process crashed", "", signs.crashed),
        Cause("vllm-exception", "vLLM's code raised an exception", "",
              None, lambda error, _: error.owner == "vllm" and not error.is_wrapper),
        Cause("symptom-printed", "it printed the symptom", "",
              lambda facts: not facts.failure and facts.printed_symptom and f"the output has: {facts.printed_symptom}"),
        Cause("server-error", "the server answered with a 5xx status", "",
              lambda facts: isinstance(facts.server_trouble, events.Exchanged) and told(facts.server_trouble),
              exceptions.is_a_5xx),
        Cause("own-check", "one of its own checks failed", "", lambda facts: facts.plainly == "own-check"),
        Cause("stall", "the engine made no progress", "",
              lambda facts: "".join(each.detail for each in facts.run.all(events.Stalled)[:1])),
        Cause("wrong-answer", "it returned a wrong answer", "", signs.wrong_answer),
    ],
    Kind.HEALTHY: [
        Cause("passed", "it ended well", "",
              lambda facts: facts.plainly == "passed" and (facts.ending or "the right answer")),
    ],
}
# fmt: on
KINDS = {rule.code: kind for kind, rules in RULES.items() for rule in rules}
CAUSES = {cause.code: cause for causes in [*RULES.values(), MISSING_EVIDENCE] for cause in causes}


@dataclass(frozen=True)
class Finding:
    """A rule that holds for a run."""

    cause: str
    detail: str
    failure: Failure | None


def facts_of(run: Run, log: str, question: Question) -> Facts:
    return Facts(run, log, question, lambda failure: blame(failure, question))


def findings(facts: Facts) -> list[Finding]:
    """The one that decides comes first. If no rule knew how the run ended, that would be the workbook's fault."""
    found = []
    for rule in (rule for rules in RULES.values() for rule in rules):
        seen = facts.exceptions.get(rule.code) or (rule.of_a_run and rule.of_a_run(facts))
        failure = seen if isinstance(seen, Failure) else facts.failure
        if seen:
            detail = seen if isinstance(seen, str) else failure.summary if failure else facts.ending
            found.append(Finding(rule.code, detail, failure))
    return found or [Finding("workbook", f"no rule explains this end: {facts.ending}", facts.failure)]


def blame(failure: Failure, question: Question) -> tuple[str, Kind]:
    """The first rule that holds for one exception. A script's own check is judged only by what it passes on."""
    if exceptions.is_own_check(failure):
        code, kind = blame(failure.origin, question) if failure.origin else ("own-check", Kind.VLLMS)
        passes_it_on = kind is Kind.NOT_VLLMS or (code == "accident" and not exceptions.is_an_assertion(failure))
        return (code, kind) if passes_it_on else ("own-check", Kind.VLLMS)
    for kind, rules in RULES.items():
        for rule in rules:
            if rule.of_an_exception and rule.of_an_exception(failure, question):
                return rule.code, kind
    return "wrapper", Kind.UNPROVEN  # the exception that it stands for is in another process


def with_next_step(cause: str, why: str) -> str:
    """The reason of an inconclusive verdict."""
    stop = "" if why.endswith((".", "?", "!")) else "."
    return f"{why}{stop} Next: {CAUSES[cause].next_step}"
