"""Puts other people's text into Markdown so that it stays text."""

import re


def prose(text: str) -> str:
    """One paragraph in which only `code` is markup, and nobody is mentioned."""
    pieces = re.split(r"(`[^`]+`|\S*(?:@|\w_\w|://)[^\s,;)]*[^\s,.;:)])", " ".join(text.split()))
    shown = [
        code(piece.strip("`")) if index % 2 else re.sub(r"([\\`*_\[\]<>|~&$@])", r"\\\1", piece)
        for index, piece in enumerate(pieces)
    ]
    return re.sub(r"^(\d*)([#+=.)-])", r"\1\\\2", "".join(shown))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """Inline code, in which nothing is markup and nobody is mentioned."""
    line = " ".join(text.split())
    fence = _fence(line, 1)
    gap = " " if "`" in line else ""
    return f"{fence}{gap}{line}{gap}{fence}" if line else ""


def block(text: str, kind: str, room: int, keep_end: bool) -> str:
    if len(text) > room:
        cut = "[... evidence.zip has the rest ...]"
        text = f"{cut}\n{text[len(text) - room :]}" if keep_end else f"{text[:room]}\n{cut}"
    return f"{_fence(text, 3)}{kind}\n{text.rstrip()}\n{_fence(text, 3)}"
