"""From a case to the request, what the model says, and what the client must get."""

from typing import Any, NamedTuple

from .families import Call, as_json, families, json_type
from .features import ARGUMENTS, CUTS, PHRASES, RESPONSES, STOPS, VALUES, Turn

STOP = "Observation:"
_OPTIONS: dict[str, dict[str, Any]] = {
    "thinking off": {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    "thought hidden": {"include_reasoning": False},
    "parallel_tool_calls off": {"parallel_tool_calls": False},
    "tool_choice required": {"tool_choice": "required"},
    **{name: {"stop": [STOP]} for name in STOPS},
}


class Exchange(NamedTuple):
    path: str
    body: dict[str, Any]
    thought: str  # as the model writes it
    answer: str  # what it writes after that
    answer_as_json: str  # in its place, where vLLM holds the model to a JSON schema
    expected: dict[str, Any]  # a field that any answer would satisfy is left out
    is_cut: bool  # max_tokens must end the reply


def exchange_of(turn: Turn) -> Exchange:
    family, features = families()[turn.family], turn.features
    thinks = family.reasoning and "thinking off" not in features
    thought = _prose("thought", features, "Let me see.") if thinks else ""
    text = _prose("text", features, "Sure thing.") if "text" in features else ""
    calls = _calls(features)
    expected: dict[str, Any] = {
        "thought": "" if "thought hidden" in features else thought,
        "text": text,
        "calls": [list(call) for call in (calls[:1] if "parallel_tool_calls off" in features else calls)],
        "finish": "tool_calls" if calls and "tool_choice named" not in features else "stop",
    }
    written = family.write_thought(thought)
    answer = family.write(f"{text} {STOP} more" if "stop string" in features else text, calls)
    if "cut in the thought" in features:
        written, answer = written.removesuffix(family.thought.after), ""
        expected |= {"text": "", "calls": []}
    elif "cut in the text" in features:
        answer = family.thought.around_text[0] + text
        expected["calls"] = []
    elif "cut in the call" in features:
        answer = answer[: answer.rindex(last := list(calls[-1][1])[-1]) + len(last)]
        expected = {"thought": expected["thought"]}  # parsers differ by design in what they make of half a call
    is_cut = bool(set(CUTS) & set(features))
    if RESPONSES in features:
        expected["finish"] = "incomplete" if is_cut else "completed"
    elif is_cut:
        expected["finish"] = "length"
    listed = [{"name": name, "parameters": arguments} for name, arguments in calls]
    forced = as_json(calls[0][1] if "tool_choice named" in features else listed)
    path = "/v1/responses" if RESPONSES in features else "/v1/chat/completions"
    return Exchange(
        path, _body(turn, calls or [("save", {"city": "Paris"})]), written, answer, forced, expected, is_cut
    )


def _prose(field: str, features: tuple[str, ...], plain: str) -> str:
    chosen = [phrase for feature in features for name, phrase in PHRASES.items() if feature == f"{field} {name}"]
    return " ".join(chosen) or plain


def _calls(features: tuple[str, ...]) -> list[Call]:
    if "call" not in features:
        return []
    arguments: dict[str, Any] = {}
    spare_keys = iter(["path", "body", "mode", "note", "user", "kind", "size"])
    for kind, name in (feature.split(" ", 1) for feature in features if feature in ARGUMENTS):
        arguments |= {name: "Paris"} if kind == "key" else {next(spare_keys, "other"): VALUES[name]}
    if not arguments and "no arguments" not in features:
        arguments = {"city": "Paris"}
    if "two arguments" in features:
        arguments["unit"] = "km"
    calls: list[Call] = [("save-note" if "hyphen in the name" in features else "save", arguments)]
    calls += [("get_time", {"zone": "UTC"})] if "two calls" in features else []
    return calls + ([("get_time", {"zone": "CET"})] if "three calls" in features else [])


def _body(turn: Turn, calls: list[Call]) -> dict[str, Any]:
    features = turn.features
    body: dict[str, Any] = {"input": "Go on."}
    if RESPONSES not in features:
        body = {"messages": [{"role": "user", "content": "Go on."}]}
    if "tools" in features:
        body["tools"] = []
        for name, arguments in dict(calls).items():
            properties = {key: _schema(value, "optional arguments" in features) for key, value in arguments.items()}
            function = {"name": name, "parameters": {"type": "object", "properties": properties}}
            body["tools"].append({"type": "function"} | (function if RESPONSES in features else {"function": function}))
    for feature in features:
        body |= _OPTIONS.get(feature, {})
    if "tool_choice named" in features:
        body["tool_choice"] = {"type": "function", "function": {"name": calls[0][0]}}
    return body | ({"stream": True} if turn.step else {})


def _schema(value: Any, is_optional: bool = False) -> dict[str, Any]:
    if is_optional or value is None:
        return {
            "anyOf": [_schema(0 if value is None else value), {"type": "null"}]
        }  # as a string, null could be the word
    schema: dict[str, Any] = {"type": json_type(value)}
    if isinstance(value, dict):
        schema["properties"] = {key: _schema(each) for key, each in value.items()}
    elif isinstance(value, list):
        schema["items"] = _schema(value[0] if value else "")
    return schema
