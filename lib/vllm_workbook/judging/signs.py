"""What a run's events can show, besides its exceptions. The table of rules puts these tests to use."""

import re
import signal

from ..inside import events
from .exceptions import is_an_assertion, lost_contact, says
from .facts import Facts, told
from .path import is_a_shell_check

_CANNOT_JUDGE = 125
_CURL_WAS_MISUSED, _CURL_COULD_NOT_CONNECT, _CURL_TIMED_OUT = (1, 2, 3, 26), (6, 7), 28
_NEVER_REACHED_A_HANDLER = (401, 403, 404, 405, 415)
# A miniature's sizes and weights could be why these fail.
_ABOUT_THE_MODEL = ("vllm/model_executor/", "vllm/models/", "vllm/lora/", "vllm/config/model", "vllm/config/spec")
_WITHOUT_WEIGHTS = re.compile("tokenize|lora_adapter|render")


def surroundings(cause: str, facts: Facts) -> str:
    """Trouble that shows only in the words of a hook, a response or a refusal."""
    texts = [each.detail for each in facts.run.all(events.HookFailed)]
    texts += [told(each) for each in facts.exchanges if each.status >= 500 and facts.is_a_pasted_client]
    is_capped = cause == "machine" and facts.run.has(events.CacheCapped) and facts.failure
    if is_capped and facts.failure and "KV cache" in facts.failure.message:
        return facts.failure.summary
    return model_refused(cause, facts) or next((text for text in texts if says(cause, text, facts.question)), "")


def model_refused(cause: str, facts: Facts) -> str:
    is_served = facts.exchanges and not facts.has_failed
    return next((each.why for each in facts.run.all(events.ModelRefused) if each.cause == cause and not is_served), "")


def killed(facts: Facts) -> str:
    """From outside, usually by the kernel when memory runs out."""
    if facts.run.status == -signal.SIGKILL:
        return facts.run.detail or "it got SIGKILL"
    kills = {kill.pid for kill in facts.run.all(events.KillSent)}
    lost_a_child = 0 not in kills and {child.pid for child in facts.run.all(events.ChildKilled)} - kills
    return "a child got SIGKILL, perhaps for lack of memory" if lost_a_child and _failed_outside_vllm(facts) else ""


def declined(facts: Facts) -> str:
    """A scenario gives its findings as a value, so it raises to say that it has none."""
    failure = facts.failure if facts.plainly == "own-check" else None
    if failure and (failure.type == "SkipTest" or not (facts.question.is_script or is_an_assertion(failure))):
        return failure.summary
    return facts.ending if facts.status == _CANNOT_JUDGE else ""


def package_missing(facts: Facts) -> str:
    was_refused = any(each.status >= 400 for each in facts.exchanges)
    package = facts.run.first(events.PackageMissing)
    return package.why if package and (was_refused or _failed_outside_vllm(facts)) else ""


def no_server(facts: Facts) -> object:
    if facts.plainly not in ("passed", "own-check", "accident", "other") or facts.server_trouble:
        return False
    is_lost = facts.failure and lost_contact(facts.failure) and not facts.run.calls
    if _last_curl(facts) in _CURL_COULD_NOT_CONNECT and not (facts.run.ending == "hung" and facts.server_states):
        return "the last curl could not connect"
    return is_lost and not facts.exchanges and facts.question.server == "its own"


def no_request(facts: Facts) -> bool:
    is_waiting = facts.question.is_shell and facts.run.ending == "hung"
    is_idle = facts.server_states == {"listening"} and not facts.exchanges and not gave_up_waiting(facts)
    return is_idle and facts.plainly != "vllm-exception" and (facts.question.server == "with a client" or is_waiting)


def shell_error(facts: Facts) -> object:
    if misused := [curl.status for curl in facts.run.all(events.CurlEnded) if curl.status in _CURL_WAS_MISUSED]:
        return f"curl refused its arguments, with status {misused[0]}"
    is_unset = re.search(r"line \d+: \S+: unbound variable", facts.ending)
    return facts.question.is_shell and not facts.failure and (facts.status in (126, 127) or is_unset)


def shell_accident(facts: Facts) -> str:
    """A shell exits with the status of whatever failed last, be it a check or a `cd`."""
    failed = [command for command in facts.run.all(events.CommandFailed) if command.status == facts.status]
    if facts.failure or not failed:
        return ""
    is_a_slip = not any(is_a_shell_check(each.name) for each in failed) or (
        facts.status != 1 and failed[-1].name == "jq"
    )
    return f"{failed[-1].name} on line {failed[-1].line} failed: {facts.ending}" if is_a_slip else ""


def arguments_refused(cause: str, facts: Facts) -> str:
    has_exited = facts.failure.type == "SystemExit" if facts.failure else facts.status == 2
    for message, has_engine_options, in_main in facts.run.all(events.UsageRefused):
        found = "interface" if message.startswith("unrecognized arguments") else "value-refused"
        if not has_engine_options or message.startswith("the following arguments are required"):
            found = "usage"
        if found == cause and (has_exited or (_failed_outside_vllm(facts) and not in_main)):
            return message
    return ""


def no_test_ran(facts: Facts) -> object:
    if (culprit := facts.culprit) and culprit.test:
        return facts.plainly in ("own-check", "accident") and (culprit.in_fixture or culprit.failure.owner == "library")
    results = {test.result for test in facts.run.all(events.TestEnded)}
    if not facts.run.has(events.PytestStarted) or facts.run.ending != "returned" or facts.failure:
        return False
    if facts.status in (0, 5):
        return "passed" not in results and ("every test was skipped" if results else "it collected no test")
    return "failed" not in results


def needs_gpu(facts: Facts) -> str:
    lines = [guard.line for guard in facts.run.all(events.GpuGuard) if guard.calls_before == facts.run.calls]
    return f"line {lines[0]} takes another way without one" if lines and _failed_outside_vllm(facts) else ""


def not_called(facts: Facts) -> bool:
    if facts.culprit and facts.plainly == "own-check":
        return not facts.culprit.calls_before
    has_failed = facts.is_named or (facts.has_failed and facts.run.ending != "hung" and not facts.failure)
    return bool(has_failed) and not has_called(facts)


def has_called(facts: Facts) -> bool:
    return bool(facts.run.calls) or (facts.failure is not None and facts.failure.owner == "vllm")


def output_too_long(facts: Facts) -> object:
    is_sought = isinstance(facts.question.symptom, str) and not (facts.has_failed or facts.printed_symptom)
    return (
        is_sought and re.search(r"^\[\.\.\. \d+ bytes left out", facts.log, re.MULTILINE) and "its middle was dropped"
    )


def gave_up_waiting(facts: Facts) -> bool:
    has_timed_out = facts.plainly == "accident" and "Timeout" in (facts.failure.type if facts.failure else "")
    return facts.server_states == {"listening"} and (has_timed_out or _last_curl(facts) == _CURL_TIMED_OUT)


def misdirected(facts: Facts) -> str:
    strays = [each for each in facts.exchanges if each.status in _NEVER_REACHED_A_HANDLER]
    return told(strays[0]) if strays and facts.plainly == "own-check" and facts.is_a_pasted_client else ""


def before_the_reply(facts: Facts) -> bool:
    is_due = facts.question.has_replies and bool(facts.exchanges) and not facts.run.has(events.ReplyGiven)
    return is_due and (facts.has_failed or bool(facts.failure))


def in_a_miniature(facts: Facts) -> bool:
    frames = facts.failure.frames if facts.failure else []
    return facts.run.has(events.MiniatureUsed) and any(frame.file.startswith(_ABOUT_THE_MODEL) for frame in frames)


def rests_on_weights(facts: Facts) -> bool:
    """Any check may, once random weights have said something."""
    has_spoken = any(start.finished for start in facts.run.all(events.EngineStart))
    if facts.server_states:
        has_spoken = any(
            each.method == "POST" and each.status < 400 and not _WITHOUT_WEIGHTS.search(each.path)
            for each in facts.exchanges[-1:]
        )
    is_random = facts.run.has(events.MiniatureUsed) and not facts.question.has_replies
    return facts.plainly == "own-check" and is_random and has_spoken


def swallowed(facts: Facts) -> str:
    is_quiet = not (facts.has_failed or facts.failure or facts.printed_symptom)
    ended = [each.failure for each in facts.run.errors if each.fate == "fatal" and is_an_assertion(each.failure)]
    in_children = [f"{failure}, in a child" for failure in ended if failure.owner == "script"]
    return next(iter(facts.path.failed_checks + in_children), "") if is_quiet else ""


def crashed(facts: Facts) -> bool:
    is_wrapped = facts.failure is not None and facts.failure.is_wrapper
    return (facts.run.ending == "died" and not facts.failure) or (is_wrapped and "Fatal Python error" in facts.log)


def vanished(facts: Facts) -> object:
    if facts.failure:
        return facts.failure.is_wrapper and not crashed(facts)
    return isinstance(facts.server_trouble, str) and facts.server_trouble


def wrong_answer(facts: Facts) -> str:
    wrong = facts.wrong_answers
    return f"wrong answer: {wrong[0]}{f' (and {len(wrong) - 1} more)' if len(wrong) > 1 else ''}" if wrong else ""


def _failed_outside_vllm(facts: Facts) -> bool:
    return (facts.has_failed or facts.failure is not None) and facts.plainly != "vllm-exception"


def _last_curl(facts: Facts) -> int | None:
    return next((curl.status for curl in reversed(facts.run.all(events.CurlEnded))), None)
