"""Writes a turn as a family of models does. The search knows nothing else about models."""

import functools
import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any

Call = tuple[str, dict[str, Any]]
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class Thoughts:
    prompt: str = ""  # how the chat template ends
    before: str = ""
    after: str = ""
    around_text: Sequence[str] = ("", "")
    always_has_text: bool = False  # even an empty one is written
    markers: str = "<think> </think>"  # whole tokens, with spaces between
    words: Sequence[str] = ()  # ordinary tokens that the parser looks up


@dataclass(frozen=True)
class Calls:
    call: str = "$object"
    argument: str = ""
    values: str = "raw"  # or python, cdata, elements or gemma
    mark: str = ""  # that the last two put around things
    around: Sequence[str] = ("", "")
    between: str = ""
    gap: str = ""  # after the turn's text
    markers: str = ""


@dataclass(frozen=True)
class Family:
    """One set-up of a server."""

    calls: Calls
    thought: Thoughts
    tool: str = ""  # the names of its parsers
    reasoning: str = ""
    tag: str = "tool_call"
    asks: dict[str, Any] = field(default_factory=dict)  # what the template must be told for the model to think
    optional: bool = False  # whether a request can turn thinking off
    plain_markers: bool = False  # its markers are ordinary text
    lacks: Sequence[str] = ()  # features that its models never write
    by_design: Sequence[str] = ()  # features for which vLLM's source means the client to get something else

    @property
    def name(self) -> str:
        return " + ".join(filter(None, [self.tool, self.reasoning and f"{self.reasoning} reasoning"]))

    @property
    def markers(self) -> list[str]:
        return [] if self.plain_markers else f"{self.thought.markers} {self._filled(self.calls.markers)}".split()

    @property
    def options(self) -> list[str]:
        """Of `vllm serve`."""
        options = ["--enable-auto-tool-choice", "--tool-call-parser", self.tool] if self.tool else []
        options += ["--reasoning-parser", self.reasoning] if self.reasoning else []
        return options + (["--default-chat-template-kwargs", json.dumps(self.asks)] if self.asks else [])

    def write_thought(self, thought: str) -> str:
        return self.thought.before + thought + self.thought.after if thought else ""

    def write(self, text: str, calls: list[Call]) -> str:
        """What follows the thought."""
        opening, closing = self.thought.around_text
        reply = opening + text + closing if text or self.thought.always_has_text else ""
        if not calls:
            return reply
        opening, closing = map(self._filled, self.calls.around)
        written = [self._write_call(index, name, arguments) for index, (name, arguments) in enumerate(calls)]
        return reply + (self.calls.gap if text else "") + opening + self.calls.between.join(written) + closing

    def _write_call(self, index: int, name: str, arguments: dict[str, Any]) -> str:
        return self._filled(
            self.calls.call,
            name=name,
            index=index,
            number=index + 1,
            json=as_json(arguments),
            object=as_json({"name": name, "arguments": arguments}),
            arguments=self._write_arguments(arguments),
        )

    def _write_arguments(self, arguments: dict[str, Any]) -> str:
        notation, mark = self.calls.values, self.calls.mark
        if notation == "python":
            return ", ".join(f"{key}={_as_python(value)}" for key, value in arguments.items())
        if notation in ("gemma", "elements"):
            return _as_gemma(arguments, mark) if notation == "gemma" else _as_elements(arguments, mark)
        written = ""
        for key, value in arguments.items():
            text, kind = _raw(value), json_type(value).replace("integer", "number")
            if notation == "cdata" and re.search("[<&\n]", text):
                text = f"<![CDATA[{text}]]>"
            written += self._filled(
                self.calls.argument, key=key, value=text, type=kind, is_string=as_json(kind == "string")
            )
        return written

    def _filled(self, template: str, **fields: Any) -> str:
        return Template(template).substitute(fields, tag=self.tag)


@functools.cache
def families() -> dict[str, Family]:
    table = tomllib.loads(Path(__file__).with_name("families.toml").read_text(encoding="utf-8"))
    found = []
    for fields in table["set_ups"]:
        calls = Calls(**table["calls"][fields.pop("calls")]) if "calls" in fields else Calls()
        thought = Thoughts(**table["thoughts"][fields.pop("thought")]) if "thought" in fields else Thoughts(markers="")
        found.append(Family(calls, thought, **fields))
    return {family.name: family for family in found}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def json_type(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _raw(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(key)}: {_as_python(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_as_python(each) for each in value) + "]"
    return as_json(value) if isinstance(value, str) else repr(value)


def _as_gemma(value: Any, quote: str) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_gemma(each, quote)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_as_gemma(each, quote) for each in value) + "]"
    return f"{quote}{value}{quote}" if isinstance(value, str) else as_json(value)


def _as_elements(value: Any, mark: str) -> str:
    if isinstance(value, dict):
        return "".join(f"{mark}<{key}>{_as_elements(each, mark)}{mark}</{key}>" for key, each in value.items())
    if isinstance(value, list):
        return "".join(_as_elements({"item": each}, mark) for each in value)
    return _raw(value)
