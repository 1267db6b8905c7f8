"""A case is a few named features of a turn and its request. It shrinks by losing one, and so names its own cause."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from .families import Family, families

# Ordinary things to say. None is a marker of any format.
PHRASES = {
    "quotes": 'say "hi"',
    "apostrophe": "it's",
    "backslashes": "C:\\new\\table",
    "newline": "one\ntwo",
    "tab": "a\tb",
    "accents": "Zürich 北京",
    "emoji": "ok 🙂",
    "braces": "if (x) { y(); }",
    "open brace": "f() {",
    "close brace": "} else",
    "brackets": "a[0]",
    "open bracket": "[0, 1)",
    "less than": "a < b",
    "tag": "<b>hi</b>",
    "entity": "R&amp;D",
    "comma": "a, b: c",
    "semicolon": "a; b",
    "fence": "```json\n{}\n```",
    "JSON": '{"a": 1}',
    "link": "[docs](a.md)",
    "equals": "f(x=1)",
    "common words": "Here it is",
    "one token": "Yes",
}
VALUES: dict[str, Any] = PHRASES | {
    "indent": "  x = 1",
    "last newline": "x = 1\n",
    "empty string": "",
    "digits": "12345",
    "leading zeros": "007",
    "word true": "true",
    "word null": "null",
    "quoted": '"hi"',
    "integer": 42,
    "zero": 0,
    "negative": -7,
    "large integer": 2**60 + 1,
    "fraction": 3.5,
    "exponent": 1e-07,
    "true": True,
    "false": False,
    "null": None,
    "list": ["a", "b"],
    "numbers": [1, 2],
    "empty list": [],
    "empty object": {},
    "object": {"a": 1},
    "nested object": {"a": {"b": ["c"]}},
    "objects": [{"name": "a"}, {"name": "b"}],
    "nested digits": {"zip": "12345"},
}
KEYS = ("name", "arguments", "parameters", "from", "file-path")

_SAID = tuple(f"text {name}" for name in PHRASES)
_THOUGHT = tuple(f"thought {name}" for name in PHRASES)
ARGUMENTS = (*(f"value {name}" for name in VALUES), *(f"key {name}" for name in KEYS))
_SHAPES = ("no arguments", "two arguments", "hyphen in the name", "optional arguments")
CHOICES = ("tool_choice required", "tool_choice named", "parallel_tool_calls off")
CUTS = ("cut in the thought", "cut in the text", "cut in the call")
STOPS = ("unused stop string", "stop string")
RESPONSES = "Responses API"

# The table's columns, from the most basic on. A shrunk case's fault belongs to the last one that it has.
COLUMNS = {
    "text": ("text", "tools"),
    "a call": ("call",),
    "streamed": (),
    "text and a call": (),
    "several tokens a step": (),
    "signs in the text": _SAID,
    "signs in the thought": _THOUGHT,
    "arguments": ARGUMENTS + _SHAPES,
    "several calls": ("two calls", "three calls"),
    "thinking off or hidden": ("thinking off", "thought hidden"),
    "tool_choice": CHOICES,
    "cut short": CUTS,
    "stop strings": STOPS,
    "Responses API": (RESPONSES,),
}
_NEEDS = {
    "call": {*ARGUMENTS, *_SHAPES, *CHOICES, "two calls", "cut in the call"},
    "text": {*_SAID, "cut in the text", "stop string"},
    "tools": {"call"},
    "two calls": {"three calls", "parallel_tool_calls off"},
}
_OF_THINKING = {*_THOUGHT, "thinking off", "thought hidden", "cut in the thought"}
_NOT_PYTHON = {"hyphen in the name", "key from", "key file-path"}
_CLASHES: list[tuple[set[str], set[str]]] = [
    ({"no arguments"}, {*ARGUMENTS, "two arguments", "optional arguments", "cut in the call"}),
    ({"optional arguments"}, {"value word null"}),  # it could as well be no value
    ({"tool_choice required", "tool_choice named"}, {"text", *CUTS}),
    ({"tool_choice named"}, {"tool_choice required", "two calls"}),
    ({"thinking off"}, _OF_THINKING - {"thinking off"}),
    ({"stop string"}, {"call", "unused stop string", *CUTS}),
    ({"cut in the thought"}, {"cut in the text", "cut in the call", "thought hidden"}),
    ({"cut in the text"}, {"cut in the call"}),
    ({RESPONSES}, {*STOPS, *CHOICES, "thinking off", "thought hidden"}),
]
ALL_AT_ONCE = 999
_STEPS = (2, 3, 4, 5, 6, 7, 8, 12, 16, ALL_AT_ONCE)


class Turn(NamedTuple):
    family: str
    features: tuple[str, ...]
    step: int  # how many tokens each piece of the stream has after the first; 0 for a whole answer

    def has_all_of(self, other: "Turn") -> bool:
        is_delivered_alike = other.step == self.step or other.step <= min(1, self.step)
        return self.family == other.family and is_delivered_alike and set(other.features) <= set(self.features)


def is_valid(turn: Turn) -> bool:
    family, features = families()[turn.family], set(turn.features)
    lacking = {*family.lacks, *family.by_design, *(_NOT_PYTHON if family.calls.values == "python" else ())}
    lacking |= (set() if family.tool else {"tools"}) | (set() if family.reasoning else _OF_THINKING)
    lacking |= set() if family.optional else {"thinking off"}
    if not features & {"text", "call"} or features & lacking:
        return False
    if "text with a call" in lacking and {"text", "call"} <= features:
        return False
    if any(needed not in features and features & needing for needed, needing in _NEEDS.items()):
        return False
    return not any(features & some and features & others for some, others in _CLASHES)


def draw(rng: Random, family: Family) -> Turn:
    step = rng.choice([0, 1, rng.choice(_STEPS), rng.choice(_STEPS)])
    starts = [("text",), ("tools", "text"), *[("tools", "call")] * 4, *[("tools", "text", "call")] * 2]
    turn = Turn(family.name, rng.choice([each for each in starts if is_valid(Turn(family.name, each, 0))]), step)
    wanted = rng.sample(_SAID, rng.randint(0, 2)) + rng.sample(_THOUGHT, rng.randint(0, 2))
    wanted += [name for name in (*_SHAPES, "two calls", "two calls", "three calls", *CHOICES) if rng.random() < 0.1]
    wanted += [
        name for name in (*CUTS, *STOPS, RESPONSES, RESPONSES, "thinking off", "thought hidden") if rng.random() < 0.05
    ]
    if "thinking off" in wanted:
        wanted.insert(0, "thinking off")
    for feature in wanted + rng.sample(ARGUMENTS, rng.randint(0, 3)):
        if feature not in turn.features and is_valid(more := turn._replace(features=(*turn.features, feature))):
            turn = more
    return turn


def vary(rng: Random, turn: Turn) -> Turn:
    """Some of its features, on top of a new draw's."""
    varied = draw(rng, families()[turn.family])
    for feature in turn.features:
        more = varied._replace(features=(*varied.features, feature))
        if feature not in varied.features and rng.random() < 0.3 and is_valid(more):
            varied = more
    return varied


def smaller(turn: Turn) -> Iterator[Turn]:
    edits = [turn._replace(step=step) for step in (0, 1) if step < turn.step]
    for feature in reversed(turn.features):
        dropped = {feature, *_NEEDS.get(feature, ()), *(_NEEDS["two calls"] if feature == "call" else ())}
        kept = tuple(each for each in turn.features if each not in dropped)
        edits.append(
            turn._replace(features=kept if {"text", "call"} & set(kept) or feature == "text" else (*kept, "text"))
        )
    if "stop string" in turn.features:
        edits.append(turn._replace(features=tuple(each.replace("stop", "unused stop") for each in turn.features)))
    edits += [turn._replace(step=step) for step in _STEPS if step < turn.step]
    return filter(is_valid, edits)


def columns_of(turn: Turn) -> list[str]:
    features = set(turn.features)
    by_delivery = {"streamed": turn.step > 0, "several tokens a step": turn.step > 1}
    holds = by_delivery | {"text and a call": {"text", "call"} <= features}
    return [column for column, its in COLUMNS.items() if holds.get(column) or features.intersection(its)]
