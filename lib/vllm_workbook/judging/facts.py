"""What a run's events come down to. Each rule reads these facts, and none reads another rule's answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ..inside.events import CommandFailed, Exchanged, FutureRead, ServerSeen, Stalled
from ..results.failures import Failure
from ..results.output import tidy, unlogged
from ..results.run import Run, Sighting
from .causes import Kind
from .exceptions import broke_off, lost_contact
from .expectations import Raises, Stalls, WrongAnswer, mismatches
from .path import Path
from .question import TIMEOUT, Question

_SURROUNDINGS = ("cpu-mode", "machine", "workbook")  # these spoil a run even if it carries on


@dataclass
class Facts:
    run: Run
    log: str
    question: Question
    blame: Callable[[Failure], tuple[str, Kind]]  # the table's answer for one exception

    @cached_property
    def path(self) -> Path:
        return Path(self.run)

    @cached_property
    def exchanges(self) -> list[Exchanged]:
        return self.run.all(Exchanged)

    @cached_property
    def server_states(self) -> set[str]:
        return {seen.state for seen in self.run.all(ServerSeen)}

    @property
    def is_a_pasted_client(self) -> bool:
        """Such a client prints what it gets. A script with its own server and checks says itself what is wrong."""
        return self.question.is_shell or self.question.server != "its own" or not self.path.can_fail

    @cached_property
    def lost_errors(self) -> list[Sighting]:
        """Exceptions that ended a thread, a task or a worker, and that nobody asked for."""
        read, errors = {future.key for future in self.run.all(FutureRead)}, self.run.errors
        return [each for each in errors if each.fate == "lost" or (each.fate == "future" and each.key not in read)]

    @cached_property
    def server_trouble(self) -> Exchanged | str | None:
        """A 5xx or a death, whatever the client's exit status is."""
        if not (self.question.is_script and self.is_a_pasted_client):
            return None
        has_died = any(
            each.fate == "fatal" and not each.in_main and each.failure.vllm_frame for each in self.run.errors
        )
        is_lost = "lost" in self.server_states or (has_died and self.server_states)
        failed = next((each for each in self.exchanges if each.status >= 500), None)
        return failed or ("the server did not outlive its client" if is_lost else None)

    @cached_property
    def wrong_answers(self) -> list[str]:
        has_answered = self.run.ending == "returned" and not self.question.is_script
        return mismatches(self.question.expected, self.run.value) if has_answered else []

    @property
    def status(self) -> int:
        """A script's exit status, if it exited."""
        return self.run.value if self.question.is_script and self.run.ending == "returned" else 0

    @cached_property
    def has_failed(self) -> bool:
        """Whether it ended badly. An exit status of 0 does not undo an exception that ended the script or a test."""
        was_cut_off = any(each.fate == "fatal" and each.in_main for each in self.run.errors)
        is_wrong = self.status or self.wrong_answers or self.run.has(Stalled) or self.server_trouble
        return bool(self.run.ending != "returned" or was_cut_off or is_wrong)

    @cached_property
    def ending(self) -> str:
        """How the first process ended, in words."""
        if self.run.ending != "returned" or not self.question.is_script:
            return self.run.detail
        lines = [command.line for command in self.run.all(CommandFailed) if command.status == self.status]
        # A server talks on as it shuts down, after the client has had its say.
        said = (unlogged if self.exchanges else tidy)(self.log[-100_000:])
        last_line = "".join(said[-1:])[:300] if self.status else ""
        where, after = f" from line {lines[-1]}" if lines else "", f" after: {last_line}" if last_line else ""
        return f"exit status {self.status}{where}{after}"

    @cached_property
    def culprit(self) -> Sighting | None:
        """The exception that the run's end comes down to, in whichever process it was raised."""
        lost = [each for each in self.lost_errors if any(frame.owner == "script" for frame in each.failure.frames)]
        if not self.has_failed:
            return next(iter(lost), None)
        own = [each for each in self.run.errors if each.fate == "fatal" and each.in_main]
        own.sort(key=lambda each: self.blame(each.failure)[1] is not Kind.VLLMS)  # of several tests
        first = next(iter(own), None) or (self.given_up_on if self.run.ending == "returned" else None)
        if first and first.failure.owner == "vllm" and not first.failure.is_wrapper:
            return first
        others = [each for each in self.run.errors if each not in own and not each.failure.is_wrapper]
        elsewhere = [each for each in others if each.fate == "fatal"] + lost
        if first and (first.failure.is_wrapper or lost_contact(first.failure)):
            elsewhere += [
                each for each in others if each.fate in ("lost", "logged", "printed") and each.failure.vllm_frame
            ]
        if first and broke_off(first.failure) and isinstance(self.server_trouble, Exchanged):
            first = None  # the client only saw the server fail
        return next(iter(elsewhere), first)

    @property
    def failure(self) -> Failure | None:
        return self.culprit.failure if self.culprit else None

    @cached_property
    def plainly(self) -> str:
        """Whose failure it would be if nothing else were known."""
        if self.failure:
            return self.blame(self.failure)[0]
        return "own-check" if self.status and not self.server_trouble else "other" if self.has_failed else "passed"

    @cached_property
    def given_up_on(self) -> Sighting | None:
        """What the script caught last, if it called vLLM no more."""
        caught = [each for each in self.run.errors if each.fate == "caught" and each.calls_before == self.run.calls]
        if not caught:
            return None
        last = caught[-1]
        # Waiting for a server loses contact many times, and a handler for one kind of exception is a check.
        is_expected = (lost_contact(last.failure) and self.run.calls) or not last.is_broad
        return None if is_expected and self.blame(last.failure)[0] == "accident" else last

    @cached_property
    def exceptions(self) -> dict[str, Failure]:
        """By their causes: the culprit, and any trouble that is not vLLM's and may be behind it."""
        found = {self.plainly: self.failure} if self.failure else {}
        is_vllms = self.plainly == "vllm-exception" and not (self.culprit and self.culprit.test)
        for error in () if is_vllms else self.run.errors:
            cause, kind = self.blame(error.failure)
            was_swallowed = error is self.given_up_on and (error.is_broad or cause == "missing-module")
            if was_swallowed or (error.fate == "fatal" and self.has_failed):
                spoils = kind is Kind.NOT_VLLMS
            elif error.fate == "logged" and self.has_failed:
                spoils = cause in (*_SURROUNDINGS, "missing-module")
            else:
                spoils = error.fate in ("fatal", "logged", "printed") and cause in _SURROUNDINGS
            if spoils:
                found.setdefault(cause, error.failure)
        return found

    @cached_property
    def printed_symptom(self) -> str:
        """The line of the output that a script's symptom matches."""
        symptom = self.question.symptom
        if not isinstance(symptom, str) or symptom == TIMEOUT:
            return ""
        told = self.failure.summary if self.failure else self.ending if self.has_failed else ""
        for text in (self.log, *(each.response for each in self.exchanges), told):
            if found := re.search(symptom, text, re.MULTILINE):
                start = text.rfind("\n", 0, found.start()) + 1
                return text[max(start, found.start() - 100) :].partition("\n")[0][:300] or found[0]
        return ""

    @cached_property
    def is_named(self) -> bool | None:
        """Whether it is the symptom that was named. None if any failure would do, or if only a fix can tell."""
        symptom, failure, is_an_accident = self.question.symptom, self.failure, self.plainly == "accident"
        if isinstance(symptom, Raises):
            frame = failure and failure.vllm_frame
            return (
                bool(failure and frame and (failure.type, frame.function) == (symptom.type, symptom.at))
                and not is_an_accident
            )
        if isinstance(symptom, Stalls | WrongAnswer):
            has_stalled = self.run.has(Stalled) and not failure
            return (
                has_stalled
                if isinstance(symptom, Stalls)
                else bool(self.wrong_answers) and not (has_stalled or failure)
            )
        if symptom is None or symptom == TIMEOUT:
            return None if symptom is None else self.run.ending == "hung" and not failure
        if failure and is_an_accident and not re.search(symptom, f"{failure.type}: {failure.message}"):
            return None if self.printed_symptom else False  # the match may be a banner, or a traceback's source line
        return True if self.printed_symptom else None if self.run.ending == "hung" else False


def told(exchange: Exchanged) -> str:
    found = re.findall(r'"(?:message|detail)": ?"((?:[^"\\]|\\.)*)', exchange.response)
    said = found[-1] if found else exchange.response[-200:]
    was_cut = not found and exchange.status >= 500 and exchange.response.startswith(("data:", "event:"))
    how = "broke off its stream after" if was_cut else f"answered {exchange.status}"  # the client was sent a 200
    return f"{exchange.method} {exchange.path} {how}: {' '.join(said.split())[:300]}"
