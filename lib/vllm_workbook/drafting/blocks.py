"""Splits an issue's Markdown into its prose and its blocks of code."""

import html
import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("commonmark")
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_PREFORMATTED = re.compile(r"<pre\b[^>]*>\s*?(?:<code\b[^>]*>)?(.*?)(?:</code>\s*)?</pre>", re.DOTALL | re.IGNORECASE)
_FOLDING = re.compile(r"</?(?:details|summary)\b[^>]*>", re.IGNORECASE)
_FENCE = "`" * 12


@dataclass(frozen=True)
class Block:
    text: str
    lead: str  # the last line of prose before it


@dataclass(frozen=True)
class Document:
    prose: str
    spans: list[str]  # of inline code
    blocks: list[Block]
    whole: str  # both in their order, without what a reader never sees


def read_markdown(text: str) -> Document:
    prose, spans, blocks, whole = list[str](), list[str](), list[Block](), list[str]()
    for token in _PARSER.parse(_without_html(text)):
        if token.type in ("inline", "html_block"):
            prose.append(token.content)
            whole.append(token.content)
            spans += [child.content for child in token.children or () if child.type == "code_inline"]
        elif token.type in ("fence", "code_block"):
            is_nested = token.info in ("", "md", "markdown") and re.search("^```", token.content, re.MULTILINE)
            lead = prose[-1].strip().rpartition("\n")[2] if prose and whole[-1] is prose[-1] else ""
            inner = read_markdown(token.content) if is_nested else None
            blocks += inner.blocks if inner else [Block(token.content, lead)]
            prose += [inner.prose] if inner else []
            whole.append(inner.whole if inner else token.content)
    return Document("\n\n".join(prose), spans, [each for each in blocks if each.text.strip()], "\n\n".join(whole))


def _without_html(text: str) -> str:
    """Outside its fences, comments go, <pre> becomes a fence, and folded sections open."""
    lines, pieces, start = text.split("\n"), [], 0
    hidden = [found.span() for found in _COMMENT.finditer(text)]
    for first, end in (
        token.map for token in _PARSER.parse(_FOLDING.sub("", text)) if token.type == "fence" and token.map
    ):
        offset = sum(map(len, lines[:first])) + first
        if not any(left < offset < right for left, right in hidden):
            pieces += [_as_markdown("\n".join(lines[start:first])), *lines[first:end]]
            start = end
    return "\n".join([*pieces, _as_markdown("\n".join(lines[start:]))])


def _as_markdown(text: str) -> str:
    text = _FOLDING.sub("\n\n", _COMMENT.sub("", text))
    return _PREFORMATTED.sub(lambda found: f"\n\n{_FENCE}\n{html.unescape(found[1]).strip()}\n{_FENCE}\n\n", text)
