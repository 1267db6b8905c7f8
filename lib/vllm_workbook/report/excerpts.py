"""vLLM's own lines, and patches, as notebook outputs."""

import difflib
import fnmatch
import re

from ..builds.build import Build
from ..builds.patches import Patch
from .cards import Card, joined, note, part

_LONGEST_DIFF = 600  # lines
_MOST_FILES = 20


def excerpt(build: Build, file: str, around: str, before: int, after: int) -> Card:
    # Files move between releases, so `file` may be a pattern.
    for name in fnmatch.filter(build.sources(), file):
        lines = _text(build, name).splitlines()
        if hits := [index for index, line in enumerate(lines) if around in line]:
            break
    else:
        return note(f"vLLM {build.version} has no line with {around!r} in {file}.")
    shown = range(max(0, hits[0] - before), min(len(lines), hits[0] + after + 1))
    indent = min(len(lines[i]) - len(lines[i].lstrip()) for i in shown if lines[i].strip())
    rows = [(f"{i + 1:>5}  {lines[i][indent:]}".rstrip(), "mark" if i == hits[0] else "") for i in shown]
    return listing(f"{name} in stock vLLM {build.label}", rows)


def _text(build: Build, name: str) -> str:
    return (build.read(name) or b"").decode(errors="replace")


def python_file(name: str, text: str) -> Card:
    lines = text.splitlines()
    return listing(
        name, [(f"{number:>4}  {line}".rstrip(), "") for number, line in enumerate(lines[:_LONGEST_DIFF], 1)]
    )


def between(stock: Build, fixed: Build) -> Card:
    """How two builds' Python files differ."""
    untracked = stock.untracked | fixed.untracked  # the verdict shows those that a run has read
    names = [name for name in stock.differing(fixed) if name not in untracked]
    if not 0 < len(names) <= _MOST_FILES:
        return note(f"The fixed build is {fixed.version}, {fixed.origin}. {len(names)} Python files differ from stock.")
    pairs = [(_text(stock, name).splitlines(True), _text(fixed, name).splitlines(True), name) for name in names]
    text = "".join(
        line for old, new, name in pairs for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}")
    )
    return listing("from stock to the fixed build", diff_rows(text))


def diffs(patches: list[Patch], folded: bool = False) -> Card:
    """Changes to tests are folded away, so that the fix itself can be read."""
    files = [text for patch in patches for text in re.split(r"^(?=diff --git )", patch.text, flags=re.MULTILINE)]
    tests = [text for text in files if text.startswith("diff --git a/tests/")]
    names = ", ".join(patch.name for patch in patches)
    shown = listing(names, diff_rows("".join(text for text in files if text not in tests)), folded)
    return joined([shown, listing(f"the tests in {names}", diff_rows("".join(tests)), True)]) if tests else shown


def diff_rows(text: str) -> list[tuple[str, str]]:
    lines = text.splitlines()
    kinds = {"+": "add", "-": "remove"}
    rows = [(line, "" if line.startswith(("+++", "---")) else kinds.get(line[:1], "")) for line in lines]
    more = [(f"... and {len(rows) - _LONGEST_DIFF} more lines", "")] if len(rows) > _LONGEST_DIFF else []
    return rows[:_LONGEST_DIFF] + more


def listing(caption: str, rows: list[tuple[str, str]], folded: bool = False) -> Card:
    return Card("\n".join([caption, *(line for line, _ in rows)]), part("listing", caption, rows, folded))
