"""Finds commands in a report's text, and makes a client of its shell blocks."""

import re
import shlex
from collections.abc import Iterator

PROMPT = r"[ \t]*(?:(?:\([\w.-]+\) )?(?:[\w.-]+@\S+)?[$#%] )?"
SERVE = r"(?:nohup |uv run )?(?:vllm serve\b|python[\d.]* -m vllm\.entrypoints|(?:sudo )?docker run\b)"
_VARIABLES = r"""(?:(?:export )?[A-Za-z_]\w*=(?:"[^"\n]*"|'[^'\n]*'|[^\s"'\\])*(?: *\\\n| *&&|\s)\s*+){0,30}"""
_TYPED = re.compile(r"[ \t]*(?:\([\w.-]+\) )?(?:[\w.-]+@\S+[$#]|\$) ")
_HERE = re.compile(r"<<-?\s*['\"]?(\w+)")
_SET_UP = re.compile(r"\s*(sudo|(uv )?pip\d?|python[\d.]* -m pip|apt(-get)?|git|cd|source|conda|docker|wget|hf)\b")
_AN_ANSWER = re.compile(r"""\s*(\{\s*("|$)|\[\{|data: |event: |HTTP/|Internal Server Error|Traceback )""")


def commands(text: str, program: str) -> Iterator[tuple[str, str]]:
    """Each with the variables that are set just before it."""
    for found in re.finditer(rf"^{PROMPT}({_VARIABLES})(?={program})", text, re.MULTILINE):
        yield found[1], _first_command(text[found.end() : found.end() + 100_000].split("\n")[:500])[0]


def as_a_client(block: str) -> tuple[str, list[str]]:
    """The whole block, and what had to be left out of it. The server's command goes in silence."""
    lines, kept, left_out = block.rstrip().split("\n"), list[str](), list[str]()
    has_prompts, is_answer = any(map(_TYPED.match, lines)), False
    while lines:
        typed = _TYPED.match(lines[0])
        is_answer = not typed and (has_prompts or is_answer or bool(_AN_ANSWER.match(lines[0])))
        is_answer = is_answer and not re.match(r"\s*curl\b", lines[0])
        if is_answer:
            left_out.append(lines.pop(0))
            continue
        command, count = _first_command([lines[0][typed.end() if typed else 0 :], *lines[1:]])
        del lines[:count]
        if re.match(rf"\s*{_VARIABLES}{SERVE}", command):
            continue
        (left_out if _SET_UP.match(command) else kept).append(command)
    return "\n".join(kept).strip("\n"), [line for line in left_out if line.strip()]


def _first_command(lines: list[str]) -> tuple[str, int]:
    """It runs on over backslashes, open quotes, a here-document, and lines that lost their backslash."""
    command, count = lines[0].rstrip(), 1
    while count < len(lines) and not command.lstrip().startswith("#"):
        line = lines[count].rstrip()
        if command.endswith("\\") or _has_an_open_quote(command):
            command += f"\n{line}"
        elif here := _HERE.search(command):
            ends = (at + 1 for at in range(count, len(lines)) if lines[at].strip() == here[1])
            end = next(ends, len(lines))
            return "\n".join([command, *lines[count:end]]), end
        elif re.match(r"\s*--?[a-zA-Z]", line):
            command += f" \\\n{line}"
        else:
            break
        count += 1
    return command, count


def _has_an_open_quote(command: str) -> bool:
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return True
    return False
