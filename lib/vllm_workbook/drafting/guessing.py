"""Fills in what a report tells only in prose. Each guess is marked as one."""

import json
import re
import shlex

from .blocks import Block, Document

_HUB_ID = re.compile(r"(?<![\w./:-])(?!vllm)[A-Za-z][\w.-]*/(?=[\w.-]*\d)(?=[\w.]*-)[A-Za-z][\w.-]*\w(?![\w/])")
_MODEL_NAME = re.compile(r"\b[A-Za-z][\w.]*(?:-[\w.]+)*?-\d+(?:\.\d+)?[BbM]\b(?:-[\w.]*\w)*")
_SPEAKS = re.compile(
    r"\b(model|it|assistant)\b.*\b(said|says|emit\w*|generat\w+|produc\w+|wr[io]te\w*|output\w*)"
    r"|raw (output|text|completion)",
    re.IGNORECASE,
)
_MARKER = re.compile(r"</?think>|<\W{0,2}tool_?call|\[TOOL_CALLS\]|<function=|<\|\w+\|>", re.IGNORECASE)
_IS_CODE = re.compile(r"(?m)^\s*(import|from|def|class|assert|if|return) ")
_CALLED = re.compile(r'"name": ?"([\w-]+)"')
_OUTPUT = re.compile(r"\b(output|actual|prints?|observed|results?|returns|gives|got)\b", re.IGNORECASE)
_NOT_THE_DEFECT = re.compile(r"expect|should|correct|after the fix|with the fix|collect_env|works", re.IGNORECASE)
_MOST_LINES, _MOST_CHARACTERS = 8, 600


def serve_line(document: Document) -> str | None:
    flags = [span for span in document.spans if re.match(r"--[a-z][\w-]+( |=|$)", span) and "..." not in span]
    model = _HUB_ID.search(document.prose) or _MODEL_NAME.search(document.prose)
    if not (flags or (model and "/v1/" in document.prose)):
        return None
    # A flag that is named again, or without the value that it had, is only talked about.
    options: dict[str, str] = {}
    for option in (each for span in flags for each in re.split(r" +(?=--[a-z])", span)):
        name = re.split("[ =]", option)[0]
        options[name] = option if options.get(name, name) == name else options[name]
    if "--tool-call-parser" in options:
        options.setdefault("--enable-auto-tool-choice", "--enable-auto-tool-choice")
    return " ".join(["vllm serve", model[0] if model else "MODEL", *options.values()])


def reply(blocks: list[Block]) -> Block | None:
    """One with a model's markers is the likeliest. Not a response, nor what a parser made of the reply."""
    possible = [
        each
        for each in blocks
        if not (each.text.lstrip().startswith(("data:", '{"id"', "{\n")) or _IS_CODE.search(each.text))
    ]
    marked = [each for each in possible if _MARKER.search(each.text)]
    return next(iter(marked or [each for each in possible if _SPEAKS.search(each.lead)]), None)


def plain_request(serve: str, port: int, said: str, is_streamed: bool) -> str:
    body: dict[str, object] = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 512}
    if "tool-call-parser" in serve.replace("_", "-"):
        called = _CALLED.search(said)
        function = {"name": called[1] if called else "get_time", "parameters": {"type": "object"}}
        body["tools"] = [{"type": "function", "function": function}]
    if is_streamed:
        body["stream"] = True
    address = f"http://localhost:{port}/v1/chat/completions"
    return f"curl -s {address} -H 'Content-Type: application/json' \\\n  -d {shlex.quote(json.dumps(body))}\necho\n"


def output(blocks: list[Block]) -> Block | None:
    """One that is short enough to be matched whole."""
    shown = (each for each in blocks if _OUTPUT.search(each.lead) and not _NOT_THE_DEFECT.search(each.lead))
    return next(
        (each for each in shown if each.text.count("\n") <= _MOST_LINES and len(each.text) <= _MOST_CHARACTERS), None
    )


def pattern_of(printed: str) -> str:
    """Every line in its order, whatever the spaces and the ids."""

    def word(text: str) -> str:
        return "".join(
            r"\w+" if at % 2 else re.escape(part) for at, part in enumerate(re.split(r"(\b(?=\w*\d)\w{10,})", text))
        )

    lines = [r"\s*".join(map(word, line.split())) for line in printed.splitlines() if line.strip()]
    return r"[\s\S]*?".join(lines)
