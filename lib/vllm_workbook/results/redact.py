"""Removes secrets and the marks of this machine from what is meant for sharing."""

import contextlib
import html
import io
import json
import re
import socket
import tempfile
import tokenize
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..inside.observe.tracebacks import ESCAPES
from ..system.locations import cache_root
from .signs import ASSIGNMENT, PLACEHOLDER, SHAPES, secret_variables, secrets_in

_SHIELD = "_is_a_name_in_code."  # no rule takes a longer word, or one before a dot, for a host or a secret
# Fields that hold our own words. A host called "reversal" must not make a result unreadable.
_VOCABULARY = ("role", "level", "outcome", "verdict", "purpose", "owner", "cause", "cell_type", "output_type")


def _anywhere(secret: str) -> str:
    """A pattern. A short secret or a plain word may also be part of something else, and is left there."""
    is_distinct = len(secret) >= (16 if secret.isalpha() else 8)
    return re.escape(secret) if is_distinct else rf"(?<![\w.-])(?<![^/]/){re.escape(secret)}(?![\w/-])"


def hide_own_secrets(text: str) -> str:
    """For what a run stores: whoever makes the bundle may no longer have these variables."""
    for secret in secret_variables():
        text = text.replace(secret, "<secret>") if len(secret) >= 8 else re.sub(_anywhere(secret), "<secret>", text)
    return text


def redactor(
    *folders: Path, secrets: Iterable[str] = (), private: Iterable[tuple[str, str]] = ()
) -> Callable[[str], str]:
    """A function that cleans text. `folders` are further paths to shorten to ".", such as the result's.
    `private` are folders with placeholders of their own.

    Each of `secrets` gets one placeholder wherever it stands, so a script that gives a key to both its server and its
    client still runs.
    """
    marks = {secret: f"{PLACEHOLDER}{number}" for number, secret in enumerate(dict.fromkeys(secrets), 1)}
    spellings = marks | {json.dumps(secret)[1:-1]: mark for secret, mark in marks.items()}
    known = re.compile("|".join(map(_anywhere, sorted(spellings, key=len, reverse=True))) or "(?!)")
    places = {place: short for place, short in private if place not in ("/tmp", tempfile.gettempdir())}
    places |= {str(Path.home()): "~", str(cache_root()): "<cache>"} | {str(folder): "." for folder in folders}
    places |= {json.dumps(place)[1:-1]: short for place, short in places.items()}  # as papermill writes them
    places |= {ascii(place)[1:-1]: short for place, short in places.items() if "\\" not in place}
    rules = [(re.escape(tempfile.gettempdir()) + r"(/vw-\w{8})+", "<scratch>")]
    for place in sorted(places.keys() - {"/"}, key=len, reverse=True):
        start = r"(?<![\w.])" if place.count("/") == 1 else ""  # "/root" may also be the end of another path
        rules.append((rf"{start}{re.escape(place)}(?![\w-])", places[place]))
    # A host called "vllm" or "localhost" tells nothing, and replacing it would wreck the text.
    for host in sorted({socket.gethostname(), socket.gethostname().partition(".")[0]}, key=len, reverse=True):
        if host not in ("", "localhost", "vllm", "cpu", "cuda", "gpu", "stock", "fixed", "test", "python"):
            rules.append((rf"(?<![\w-]){re.escape(host)}(?![\w-])", "<host>"))
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def clean(text: str) -> str:
        text = hide_own_secrets(ESCAPES.sub("", text))
        text = known.sub(lambda found: spellings[found[0]], text)
        for secret in sorted(set(secrets_in(text)), key=len, reverse=True):
            text = re.sub(_anywhere(secret), "<secret>", text)
        for pattern, replacement in compiled:
            text = pattern.sub(replacement, text)
        return text

    return clean


def redact_python(source: str, clean: Callable[[str], str]) -> str:
    """Clean all but its identifiers, so that a host called `server` or `key=kFp8Dynamic128` does not break the code."""
    return clean(shield_names(source, clean)).replace(_SHIELD, "")


def shield_names(source: str, clean: Callable[[str], str] = str) -> str:
    """Marks the identifiers that would be mistaken. `redact_python` takes the marks off again."""
    starts = [0, *(line.end() for line in re.finditer("\n", source)), len(source)]
    assigned = set(ASSIGNMENT.findall(source))
    ends = []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            is_name = token.type == tokenize.NAME and not SHAPES.match(token.string)
            if is_name and (token.string in assigned or clean(token.string) != token.string):
                ends.append(starts[token.end[0] - 1] + token.end[1])
    for end in reversed(ends):
        source = source[:end] + _SHIELD + source[end:]
    return source


def redact_patch(text: str, clean: Callable[[str], str]) -> str:
    """What a hunk keeps or removes must still match vLLM's code, so only an unmistakable secret goes from there."""
    lines, in_hunk = [], False
    for line in text.split("\n"):
        in_hunk = line.startswith("@@ -") or (in_hunk and line[:1] in " +-\\" and not line.startswith(("--- ", "+++ ")))
        if not in_hunk:
            line = clean(line)
        elif not line.startswith("+"):
            line = SHAPES.sub("<secret>", hide_own_secrets(line))
        elif clean(line) != line:
            line = redact_python(line, clean)
        lines.append(line)
    return "\n".join(lines)


def redact_tree(data: Any, clean: Callable[[str], str]) -> Any:
    """Clean every string of a notebook or result, except pictures."""
    if isinstance(data, dict):
        return {key: part if key == "image/png" else _in_kind(key, part, clean) for key, part in data.items()}
    if isinstance(data, list | tuple):
        return [redact_tree(part, clean) for part in data]
    return clean(data) if isinstance(data, str) else data


def _in_kind(key: str, part: Any, clean: Callable[[str], str]) -> Any:
    if key in _VOCABULARY and isinstance(part, str):
        return part
    if key != "text/html":
        return redact_tree(part, clean)
    # Escaping hides a secret from the rules, so each run of text is cleaned as the reader will see it.
    pieces = re.split(r"(<[^<>]*>)", "".join(part))
    for index, piece in enumerate(pieces):
        plain = piece if index % 2 else html.unescape(piece)
        if (cleaned := clean(plain)) != plain:
            pieces[index] = (
                piece[0] + html.escape(cleaned[1:-1], quote=False) + piece[-1] if index % 2 else html.escape(cleaned)
            )
    return "".join(pieces)
