"""What the path through the user's own code shows: the checks that failed or never ran, and what a cure must pass."""

import re
from collections import Counter

from ..inside.events import (
    CommandFailed,
    CommandRan,
    Exited,
    LoopWasEmpty,
    Outlined,
    Recovered,
    StatusRead,
    Step,
    StepRan,
    Stumbled,
    SymptomPrinted,
    TestEnded,
)
from ..results.result import PathRecord
from ..results.run import Run

_SHELL_CHECK = re.compile(
    r"(\S*/)?(\[\[?|\(\(.*|!|test|e?grep|diff|cmp|false|exit|return|wait|jq|curl|python[\d.]*|pytest)"
)
_FAILS_ONLY_IF_ASKED = re.compile(
    r"jq (?!.*(-\w*e|--exit-status))|curl (?!.*(-\w*f\w*|--fail\S*)( |$))|(exit|return|wait)( 0)?$"
)


def is_a_shell_check(command: str) -> bool:
    return bool(_SHELL_CHECK.fullmatch(command.partition(" ")[0]))


def place_of(key: str) -> str:
    file, line, _ = _position(key)
    return f"line {line} of {file}"


def _position(key: str) -> tuple[str, int, int]:
    file, line, column = re.findall(r"(.*?):(\d+):?(\d*)", key)[0]
    return file, int(line), int(column or 0)


class Path:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.steps = {row[0]: Step(*row) for outline in run.all(Outlined) for row in outline.steps}
        self.ran = {step.key for step in run.all(StepRan)}
        self.commands = run.all(CommandRan)
        self.stumbles = self._standing()
        cut_off = [list(each.steps) for each in self.stumbles if each.how == "accident"]
        cut_off += [list(each.steps) for each in run.all(Exited) if each.by_vllm]
        self.excused = {self.steps[key].block for each in self.stumbles if each.how == "expected" for key in each.steps}
        unfinished = {key for steps in cut_off for key in steps if self.steps[key].block not in self.excused}
        self.passed = (self.ran | {key for key, step in self.steps.items() if step.block in self.excused}) - unfinished

    def _standing(self) -> list[Stumbled]:
        """Those that were not tried again until they worked."""
        left = Counter((each.steps[-1], each.how) for each in self.run.all(Stumbled))
        left.subtract((each.key, each.how) for each in self.run.all(Recovered))
        latest = {(each.steps[-1], each.how): each for each in self.run.all(Stumbled)}
        return [each for key, each in latest.items() if left[key] > 0]

    @property
    def can_fail(self) -> bool:
        has_a_check = any(is_a_shell_check(text) and not _FAILS_ONLY_IF_ASKED.match(text) for _, text in self.commands)
        return has_a_check or self.run.has(TestEnded) or any(step.can_fail for step in self.steps.values())

    @property
    def failed_checks(self) -> list[str]:
        failed = self.run.all(CommandFailed)
        heeded = {"curl", "wait", *(each.name for each in failed if StatusRead(each.line) in self.run.all(StatusRead))}
        commands = [each for each in failed if each.name not in heeded]
        found = [f"{each.name} on line {each.line} failed" for each in commands if is_a_shell_check(each.name)]
        checks = [each for each in self.stumbles if each.how == "check"]
        return [f"{each.summary}, on {place_of(each.steps[-1])}" for each in checks] + found

    def record(self, failures: list[list[str]], printed: str) -> PathRecord:
        """`failures` are the steps of each exception that failed the run, and `printed` is its symptom's line."""
        failures = failures + [list(each.steps) for each in self.run.all(Exited) if each.has_failed]
        failures += [list(each.steps) for each in self.stumbles if each.how == "check"]
        accusing = self._accusing()
        places = [self.steps[key] for steps in failures for key in steps if key in self.steps]
        places += [self.steps[self.steps[key].branch] for key in accusing]
        places += [
            self.steps[key] for each in self.run.all(SymptomPrinted) for key in each.steps if key not in accusing
        ]
        places = [step for step in places if step.branch not in {self.steps[key].branch for key in accusing}]
        loops = [step for step in self.steps.values() if step.first_round and step.key in self.ran]
        never = {loop.key for loop in loops if loop.first_round not in self.ran}
        sometimes = {loop.key for loop in self.run.all(LoopWasEmpty)} | never
        record = PathRecord(
            passed=sorted(self.passed),
            passed_over=self._passed_over(never, [step.key for step in places]),
            due=sorted({step.anchor for step in places} - {""}),
            accusing=accusing,
            full_loops=sorted({loop.key for loop in loops} - never),
            failing_loops=sorted({key for step in places for key in step.loops} - sometimes),
            empty_loops={key: key in never for key in sorted(sometimes)},
        )
        self._add_commands(record, printed)
        return record

    def _accusing(self) -> list[str]:
        """The steps that ran only because something was wrong, and said so in the symptom's own words."""
        found: list[str] = []
        for steps, text in self.run.all(SymptomPrinted):
            worded = {key for key, step in self.steps.items() if any(word in text for word in step.words)}
            found += [
                key for key in worded & self.ran if self.steps[key].branch and (key in steps or key.endswith(":side"))
            ]
            branches = [key for key in steps if self.steps[key].branch]
            found += [key for key in branches[-1:] if self.steps[key].in_handler or worded & set(steps)]
        return sorted(set(found))

    def _passed_over(self, empty_loops: set[str], failed_at: list[str]) -> list[str]:
        """A run that failed in a block did not pass over the rest of it."""
        steps, found = self.steps.values(), []
        for step in steps:
            if step.is_due and step.key in empty_loops:
                found.append(f"the loop on {place_of(step.key)} had nothing to check")
            elif step.is_due and step.block in self.ran and step.key not in self.passed:
                has_failed = any(_position(step.block) <= _position(key) <= _position(step.key) for key in failed_at)
                found += [] if has_failed else [f"the check on {place_of(step.key)} was passed over"]
            elif step.is_void and step.key in self.ran:
                found.append(f"the assert on {place_of(step.key)} is always true")
        checks = {step.key for step in steps if step.can_fail}
        has_checked = checks & self.passed or self.excused or failed_at or self.run.has(TestEnded)
        if any(step.is_due and step.can_fail for step in steps) and not (has_checked or found):
            found.append("none of its checks ran")
        return found

    def _add_commands(self, record: PathRecord, printed: str) -> None:
        """bash tells only which commands ran. One that comes right after a check depends on it."""
        record.passed += [f"the script:{line}" for line, _ in self.commands]
        # One that may fail to no effect only shows the reader what went wrong.
        asides = {line for line, text in self.commands if text in ("true", ":")}
        asides |= {
            each.line for each in self.run.all(CommandFailed) if self.commands and each.line != self.commands[-1].line
        }
        checks = [
            line for line, text in self.commands if is_a_shell_check(text) and not re.match("exit|return|wait", text)
        ]
        checks = [line for line in checks if line not in asides]
        record.due += [f"the script:{line}" for line in checks[-1:]]
        for (_, before), (line, text) in zip(self.commands, self.commands[1:], strict=False):
            words = re.findall(r"(?<![$\w])[A-Za-z]{2,}", text)[1:]
            follows_a_test = is_a_shell_check(before) and not re.match(r"(\S*/)?(python|curl|jq)", before)
            if text.startswith(("echo", "printf")) and follows_a_test:
                record.passed.append(key := f"the script:{line}:{text}")
                record.accusing += [key] if words and words[0] in printed else []
