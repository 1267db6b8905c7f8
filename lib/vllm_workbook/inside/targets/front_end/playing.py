"""Makes the model say a turn, and compares what the client gets."""

import functools
import json
from typing import Any, NamedTuple

from ...hunt.faults import asks_more_of, time_limit
from ...replacing import is_ours
from .client import read_chat, read_responses, turn_in
from .exchanges import exchange_of
from .features import RESPONSES, Turn
from .server import Core, Server


class Played(NamedTuple):
    path: str
    body: dict[str, Any]
    reply: str
    expected: dict[str, Any]
    got: dict[str, Any]
    raised: str  # what cut the stream off, if anything did

    @property
    def wrong_field(self) -> str | None:
        if "error" in self.got:
            return "error"
        if "calls" in self.expected and _names(self.expected) != _names(self.got):
            return "calls"
        for field in ("calls", "text", "thought", "finish"):
            if field in self.expected and self.expected[field] != self.got[field]:
                return "arguments" if field == "calls" else field
        return None


def play(server: Server, turn: Turn) -> Played | None:
    """None if vLLM's grammar would keep a real model from saying it. An exception from here is the workbook's."""
    exchange = exchange_of(turn)
    body, reply = dict(exchange.body), exchange.thought + exchange.answer
    if exchange.is_cut:
        body["max_output_tokens" if RESPONSES in turn.features else "max_tokens"] = len(server.encode(reply))

    def answer_under(constraint: Any) -> str:
        return exchange.answer_as_json if constraint and constraint.json and "tool_choice" in body else exchange.answer

    core = server.core
    core.step, core.reply = (
        turn.step or 1,
        lambda constraint: server.encode(exchange.thought + answer_under(constraint)),
    )
    with time_limit():
        status, text, error = server.post(exchange.path, body)
    while error and error.__cause__:  # Starlette wraps what is raised in a stream
        error = error.__cause__
    if error and (is_ours(error) or asks_more_of(Core, error)):
        raise error
    raised = f"{type(error).__name__}: {error}"[:60] if error and status in (0, 200) else ""
    got = {"error": raised} if raised else turn_in(text, read_responses if RESPONSES in turn.features else read_chat)
    answer = answer_under(core.constraint)
    played = Played(exchange.path, body, exchange.thought + answer, exchange.expected, got, raised)
    return played if any(_allows(core.constraint, each, exchange.is_cut) for each in (answer, played.reply)) else None


def _names(turn: dict[str, Any]) -> list[str]:
    return [name for name, _ in turn["calls"]]


def _allows(constraint: Any, reply: str, is_cut: bool) -> bool:
    import xgrammar

    if constraint is None or not (constraint.structural_tag or constraint.json):
        return True
    schema = constraint.json if isinstance(constraint.json, str) else json.dumps(constraint.json)
    matcher = xgrammar.GrammarMatcher(_compiled(constraint.structural_tag, schema), terminate_without_stop_token=True)
    return bool(matcher.accept_string(reply) and (is_cut or matcher.is_terminated()))


@functools.lru_cache(maxsize=256)
def _compiled(tag: str | None, schema: str) -> Any:
    import xgrammar

    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1, cache_enabled=False)
    return compiler.compile_structural_tag(tag) if tag else compiler.compile_json_schema(schema)
