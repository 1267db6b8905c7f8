"""The two things that an experiment can run: a notebook's scenario, and a user's script."""

import ast
import hashlib
import json
import re
from dataclasses import dataclass, replace
from typing import Any

from ..builds.build import Build
from ..inside import settings
from ..inside.events import EngineStart
from ..judging.expectations import ANYTHING, Symptom
from ..judging.question import Question
from ..results.result import Level
from ..results.run import Run
from ..runner.devices import Device
from ..runner.job import Job
from ..runner.run import Setting, run_job
from ..runner.script import ScriptRunner
from ..runner.site import script_settings
from ..runner.source import Script


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _options_in(texts: list[str]) -> frozenset[str]:
    """The words that could reach vLLM as keywords. Comments, docstrings and names cannot."""
    words: list[str] = []
    for text in texts:
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError):
            words.append(re.sub(r"(?m)(^|\s)#.*", "", text))
            continue
        asides = [node.value for node in nodes if isinstance(node, ast.Expr)]
        words += [node.arg or "" for node in nodes if isinstance(node, ast.keyword)]
        words += [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in asides]
    return frozenset(re.findall(r"\w+", " ".join(words)))


@dataclass(frozen=True)
class Identity:
    code: str  # the same for runs of one function or script
    job: str  # ...with the same arguments and variables
    inputs: str  # ...and the same expectations


@dataclass(frozen=True)
class ScenarioSubject:
    job: Job
    expected: Any
    symptom: Symptom
    level: Level

    @property
    def identity(self) -> Identity:
        expected = "anything" if self.expected is ANYTHING else repr(self.expected)
        fingerprint = self.job.fingerprint
        return Identity(_digest(self.job.source), fingerprint, _digest(fingerprint, expected, self.symptom))

    def device_within(self, device: Device) -> Device:
        return device.narrowed_to(self.job.gpus_needed)

    def question(self, device: Device, patched: frozenset[str]) -> Question:
        options = _options_in([self.job.source, json.dumps(self.job.arguments)])
        return Question(False, self.symptom, self.expected, device.kind, patched, options)

    def run(self, setting: Setting) -> Run:
        return run_job(self.job, setting)

    def level_of(self, _: Run) -> Level:
        return self.level

    def engine_arguments(self, build: Build, device: Device) -> list[dict[str, Any]]:
        return [settings.engine_arguments(device.kind, build.version, engine) for engine in self.job.engines]

    def variables(self, build: Build, device: Device) -> dict[str, str]:
        return settings.environment(device.kind, build.version, self.job.env)


@dataclass(frozen=True)
class ScriptSubject:
    runner: ScriptRunner
    symptom: str | None = None
    other_arguments: tuple[str, ...] | None = None  # a control's, in place of the script's own

    @property
    def script(self) -> Script:
        return self.runner.script

    @property
    def identity(self) -> Identity:
        fingerprint = self.script.fingerprint
        job = fingerprint if self.other_arguments is None else _digest(fingerprint, self.other_arguments)
        return Identity(fingerprint, job, _digest(job, self.symptom))

    def device_within(self, device: Device) -> Device:
        return device

    def question(self, device: Device, patched: frozenset[str]) -> Question:
        script = self.script
        options = _options_in([script.text, repr(script.arguments), *self.runner.neighbours().values()])
        question = Question(True, self.symptom, None, device.kind, patched, options, script.is_shell)
        if script.staging.serve:
            question = replace(question, server="with a client" if script.has_client else "alone")
        return replace(question, has_replies=bool(script.staging.replies))

    def run(self, setting: Setting) -> Run:
        return self.runner.run(setting, self.other_arguments)

    def level_of(self, ran: Run) -> Level:
        return "engine" if ran.has(EngineStart) else "component"

    def engine_arguments(self, build: Build, device: Device) -> list[dict[str, Any]]:
        return []

    def variables(self, build: Build, device: Device) -> dict[str, str]:
        return script_settings(build, device) | self.runner.variables


Subject = ScenarioSubject | ScriptSubject
