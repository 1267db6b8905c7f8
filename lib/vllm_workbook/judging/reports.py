"""The rules for what a pasted report brings: a server and its client, a shell, dictated replies and miniatures."""

import re
from dataclasses import replace

from ..inside.events import (
    ChecksFound,
    CommandFailed,
    CommandMissing,
    CurlEnded,
    Exchanged,
    MiniatureUsed,
    ModelRefused,
    PackageMissing,
    ReplyGiven,
    ServerSeen,
)
from ..results.run import Run
from .blame import Question, blame_message, lost_contact
from .causes import CAUSES, Kind
from .finding import Finding

_CUT_SHORT = "max_tokens or a stop word cut the dictated reply short"
_CURL_COULD_NOT_CONNECT = (6, 7)
_CURL_WAS_MISUSED = (1, 2, 3, 26)
_NEVER_REACHED_A_HANDLER = (401, 403, 404, 405, 415)
_CURL_TIMED_OUT = 28
_SHELL_CHECK = re.compile(
    r"(.*/)?(\[|\[\[|\(\(.*|!|test|e?grep|diff|cmp|false|exit|return|jq|curl|python[\d.]*|pytest)"
)
# A miniature's sizes and weights could be why these fail.
_ABOUT_THE_MODEL = ("vllm/model_executor/", "vllm/models/", "vllm/lora/", "vllm/config/model", "vllm/config/spec")
_WORDS = "content|text|tool_calls|reasoning|reasoning_content|output_text|token_ids|finish_reason|embedding|score"
_READS_THE_MODELS_WORDS = re.compile(rf"""\.({_WORDS})\b|(\[|get\()["']({_WORDS})["']|\bgrep\b""")


def responses(run: Run) -> str:
    return "".join(f"\n{each.response}" for each in run.all(Exchanged))


def without_the_servers_lines(log: str, run: Run) -> str:
    """It talks on as it shuts down, after the client has had its say."""
    return re.sub(r"(?m)^\([^()]*pid=\d+\).*\n?", "", log) if run.has(Exchanged) else log


def failed_line(run: Run) -> str:
    lines = [command.line for command in run.all(CommandFailed) if command.status == run.value]
    return f" from line {lines[-1]}" if lines else ""


def _told(exchange: Exchanged) -> str:
    found = re.findall(r'"(?:message|detail)": ?"((?:[^"\\]|\\.)*)', exchange.response)
    said = found[-1] if found else exchange.response[-200:]
    return f"{exchange.method} {exchange.path} answered {exchange.status}: {' '.join(said.split())[:300]}"


def _states(run: Run) -> set[str]:
    return {seen.state for seen in run.all(ServerSeen)}


def _can_fail(run: Run) -> bool:
    return (run.first(ChecksFound) or ChecksFound()).can_fail


def _is_a_pasted_client(run: Run, question: Question) -> bool:
    """Such a client prints what it gets. A Python script with its own server and checks says itself what is wrong."""
    return question.is_shell or question.server != "its own" or not _can_fail(run)


def server_trouble(run: Run, question: Question) -> Finding | None:
    """What went wrong with a server, whatever its client's exit status is."""
    if not _is_a_pasted_client(run, question):
        return None
    if failed := next((each for each in run.all(Exchanged) if each.status >= 500), None):
        return Finding(blame_message(failed.response, question) or "server-error", _told(failed))
    has_died = any(error.fate == "fatal" and not error.in_main and error.failure.vllm_frame for error in run.errors)
    if "lost" in _states(run) or (has_died and (_states(run) or run.has(CurlEnded))):
        return Finding("engine-vanished", "the server did not outlive its client")
    return None


def reconsider(finding: Finding, run: Run, question: Question) -> Finding:
    """The finding, unless something that we or the reporter set up could account for it."""
    if finding.cause == "declined" and not run.has(ModelRefused):
        return finding
    if (refusal := run.first(ModelRefused)) and not (finding.cause == "passed" and run.has(Exchanged)):
        return Finding(refusal.cause, refusal.why)
    if command := run.first(CommandMissing):
        return Finding("missing-command", command.name)
    if ReplyGiven("refused") in run.all(ReplyGiven):
        return Finding("reply-refused", finding.detail)
    was_refused = any(each.status >= 400 for each in run.all(Exchanged))
    if (package := run.first(PackageMissing)) and (finding.cause != "passed" or was_refused):
        is_unrelated = finding.cause == "vllm-exception" and not was_refused
        return finding if is_unrelated else Finding("missing-module", package.why)
    if _gave_up_waiting(finding, run):
        return replace(finding, cause="no-answer")
    finding = _without_contact(finding, run, question) or _shell_slip(finding, run) or finding
    if CAUSES[finding.cause].kind is not Kind.VLLMS:
        return finding
    if "never started" in _states(run) and (question.server == "with a client" or finding.cause == "own-check"):
        return replace(finding, cause="server-not-started")
    if finding.cause == "own-check" and (stray := _misdirected(run)) and _is_a_pasted_client(run, question):
        return replace(finding, cause="misdirected", detail=f"{_told(stray)}; {finding.detail}")
    if question.has_replies and run.has(Exchanged) and not run.has(ReplyGiven):
        return replace(finding, cause="before-the-reply")
    return _on_a_miniature(finding, question) if run.has(MiniatureUsed) else finding


def _gave_up_waiting(finding: Finding, run: Run) -> bool:
    if _states(run) != {"listening"}:
        return False
    if finding.cause == "accident":
        return bool(finding.failure and "Timeout" in finding.failure.type)
    return finding.cause in ("passed", "own-check") and CurlEnded(_CURL_TIMED_OUT) in run.all(CurlEnded)[-1:]


def _without_contact(finding: Finding, run: Run, question: Question) -> Finding | None:
    failure = finding.failure
    if finding.cause not in ("passed", "own-check", "accident", "not-called", "hang", "engine-not-ready"):
        return None
    curls = [curl.status for curl in run.all(CurlEnded)]
    could_not_connect = bool(curls) and curls[-1] in _CURL_COULD_NOT_CONNECT
    is_lost = bool(failure and lost_contact(failure))
    if (could_not_connect or (is_lost and not run.calls)) and not run.has(Exchanged) and question.server == "its own":
        return Finding("no-server", finding.detail if is_lost else "curl could not connect")
    is_waiting = question.is_shell and finding.cause == "hang" and question.server == "its own"
    is_up = _states(run) == {"listening"}
    if is_up and not run.has(Exchanged) and (question.server == "with a client" or is_waiting):
        return Finding("no-request", finding.detail, failure)
    if could_not_connect and finding.cause != "hang":
        return Finding("no-server", "the last curl could not connect")
    return None


def _shell_slip(finding: Finding, run: Run) -> Finding | None:
    """A shell exits with the status of whatever failed last, be it a check or a `cd`."""
    if finding.cause not in ("passed", "own-check") or finding.failure:
        return None
    if misused := [curl.status for curl in run.all(CurlEnded) if curl.status in _CURL_WAS_MISUSED]:
        return Finding("script-error", f"curl refused its arguments, with status {misused[0]}")
    failed = [command for command in run.all(CommandFailed) if command.status == run.value]
    is_jq_error = run.value != 1 and failed and failed[-1].name == "jq"
    if failed and (is_jq_error or not any(_SHELL_CHECK.fullmatch(command.name) for command in failed)):
        return Finding("accident", f"{failed[-1].name} on line {failed[-1].line} failed: {finding.detail}")
    if run.value in (126, 127) or re.search(r"line \d+: \S+: unbound variable", finding.detail):
        return Finding("script-error", finding.detail)
    return None


def _misdirected(run: Run) -> Exchanged | None:
    return next((each for each in run.all(Exchanged) if each.status in _NEVER_REACHED_A_HANDLER), None)


def _on_a_miniature(finding: Finding, question: Question) -> Finding:
    frames = finding.failure.frames if finding.failure else []
    if any(frame.file.startswith(_ABOUT_THE_MODEL) for frame in frames):
        return replace(finding, cause="miniature")
    if finding.cause == "own-check" and not question.has_replies and _READS_THE_MODELS_WORDS.search(question.text):
        return replace(finding, cause="random-weights")
    return finding


def left_out(run: Run, question: Question) -> list[str]:
    """What a healthy run did not try."""
    parts = []
    if question.has_replies and not run.has(ReplyGiven):
        parts.append("no request got as far as the dictated reply")
    if ReplyGiven("cut short") in run.all(ReplyGiven) and not _can_fail(run):
        parts.append(_CUT_SHORT)
    if not _can_fail(run):  # nothing says that a refusal was the right answer
        parts += [_told(each) for each in run.all(Exchanged) if each.status >= 400][:1]
    return parts


def warning(run: Run) -> str:
    if failed := next((each for each in run.all(Exchanged) if each.status >= 500), None):
        return _told(failed)
    return _CUT_SHORT if ReplyGiven("cut short") in run.all(ReplyGiven) else ""
