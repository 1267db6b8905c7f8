"""What reproduces a finding: a serve line, a reply and a client, and a test of the parser alone if one shows it."""

import contextlib
import inspect
import pprint
import shlex
from pathlib import Path
from typing import Any

from ...hunt.scripts import filled, in_a_docstring
from ...hunt.target import Example, Reproducer
from . import client
from .families import families
from .features import Turn
from .model import files_of
from .playing import Played
from .server import Server

_SERVE = "vllm serve model --load-format dummy --enforce-eager"


def reproducer(example: Example, turn: Turn, sentence: str, label: str) -> Reproducer:
    family, trigger = families()[turn.family], Played(*example.facts["trigger"])
    control = Played(*example.facts["control"]) if example.facts["control"] and example.on_stock else None
    interval = ["--stream-interval", str(turn.step)] if turn.step > 1 else []
    serve = f"{_SERVE} {shlex.join([*family.options, *interval])}"
    asked = [control, trigger] if control else [trigger]
    readers = {each.path: client.read_responses if "responses" in each.path else client.read_chat for each in asked}
    functions: list[Any] = [*readers.values(), client.turn_in, client.json_or_text]
    files = {f"model/{name}": text for name, text in files_of(family).items()}
    script = filled(
        Path(__file__).with_name("repro.py.jinja"),
        heading=in_a_docstring(f"{sentence} Found on vLLM {label}."),
        serve=serve,
        files=files,
        trigger=trigger,
        control=control,
        changes=control and {key: value for key, value in control.body.items() if trigger.body.get(key) != value},
        dropped=[key for key in trigger.body if control and key not in control.body],
        readers={path: reader.__name__ for path, reader in readers.items()},
        functions=[inspect.getsource(each).strip() for each in functions],
        literal=_literal,
    )
    if example.facts["pieces"]:
        files["test_parser.py"] = _test(turn, trigger, example.facts["pieces"])
    replies = list(dict.fromkeys(each.reply for each in asked))
    return Reproducer(script, {"serve": serve, "replies": replies}, files)


def prediction(played: Played) -> str:
    """What the replay's log must have."""
    return played.raised or f"the client got {played.got!r}"


def pieces_for_a_test(server: Server, turn: Turn, played: Played) -> list[str] | None:
    """What the tool parser is given at each step, if it alone then makes the same wrong calls or text."""
    family = families()[turn.family]
    if "tools" not in turn.features or set(played.body) - {"messages", "tools", "stream"}:
        return None
    if played.wrong_field not in ("calls", "arguments", "text"):
        return None
    reply = played.reply.split(family.thought.after, 1)[-1] if family.reasoning else played.reply
    tokens, pieces = server.encode(reply), list[str]()
    for end in [*range(1, len(tokens), turn.step), len(tokens)] if turn.step else [len(tokens)]:
        pieces.append(server.tokenizer.decode(tokens[:end]).rstrip("\ufffd")[len("".join(pieces)) :])
    test: dict[str, Any] = {"__file__": str(server.folder.with_name("test_parser.py"))}
    with contextlib.suppress(Exception):  # then it shows something else
        exec(_test(turn, played, pieces), test)
        if test["parse"]() == (played.got["text"], played.got["calls"]):
            return pieces
    return None


def _test(turn: Turn, played: Played, pieces: list[str]) -> str:
    return filled(
        Path(__file__).with_name("test_parser.py.jinja"),
        parser=families()[turn.family].tool,
        is_streamed=turn.step > 0,
        pieces=pieces,
        played=played,
        json_or_text=inspect.getsource(client.json_or_text).strip(),
        literal=_literal,
    )


def _literal(value: Any) -> str:
    return pprint.pformat(value, width=200, compact=True, sort_dicts=False)
