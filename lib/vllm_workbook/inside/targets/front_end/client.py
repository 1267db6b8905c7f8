"""Puts an answer together as a client does. A finding's script has these very functions in it."""

import json
from typing import Any


def read_chat(parts: list[Any]) -> tuple[str, str, dict[int, list[str]], str]:
    thought, text, calls, finish = "", "", dict[int, list[str]](), ""
    for choice in (choice for part in parts for choice in part["choices"]):
        message, finish = choice.get("message") or choice["delta"], choice.get("finish_reason") or finish
        thought, text = thought + (message.get("reasoning") or ""), text + (message.get("content") or "")
        for place, call in enumerate(message.get("tool_calls") or []):
            pieces, function = calls.setdefault(call.get("index", place), ["", ""]), call.get("function") or {}
            pieces[:] = pieces[0] + (function.get("name") or ""), pieces[1] + (function.get("arguments") or "")
    return thought, text, calls, finish


def read_responses(parts: list[Any]) -> tuple[str, str, dict[int, list[str]], str]:
    said, calls = {"reasoning": "", "message": ""}, dict[int, list[str]]()
    for part in parts:
        added = [(part["output_index"], part["item"])] if part.get("type") == "response.output_item.added" else []
        for place, item in added or enumerate(part.get("output", [])):
            if item["type"] == "function_call":
                calls[place] = [item["name"], item["arguments"]]
            else:
                said[item["type"]] += "".join(each["text"] for each in item.get("content") or [])
        if part.get("type") == "response.function_call_arguments.delta":
            calls.setdefault(part["output_index"], ["", ""])[1] += part["delta"]
        elif part.get("type", "").endswith("_text.delta"):
            said["reasoning" if "reasoning" in part["type"] else "message"] += part["delta"]
    return said["reasoning"], said["message"], calls, parts[-1].get("response", parts[-1]).get("status", "")


def turn_in(answer: str, read: Any) -> dict[str, Any]:
    events = [json.loads(line[6:]) for line in answer.split("\n") if line.startswith("data: {")]
    parts = events or [json.loads(answer)]
    if error := next((part["error"] for part in parts if part.get("error")), None):
        return {"error": error["message"][:60]}
    thought, text, calls, finish = read(parts)
    parsed = [[name, json_or_text(arguments)] for name, arguments in calls.values()]
    return {"thought": thought.strip(), "text": text.strip(), "calls": parsed, "finish": finish}


def json_or_text(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
