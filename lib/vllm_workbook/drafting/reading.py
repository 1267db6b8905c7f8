"""Finds the release, the commands and the error in an issue's text."""

import ast
import json
import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..errors import InputError
from ..inside.observe.tracebacks import ESCAPES, choose_cause, logged_errors
from ..runner.serve_line import read_serve_line

_VERSION = r"v?(\d+\.\d+(?:\.\d+)?(?:(?:rc|\.post|\.dev)\d+)*(?:\+[\w.]+)?)"
# The most telling come first. collect_env's label may be in any language.
_VERSION_PLACES = [
    rf"^[\s>*|-]*(?:\w+ ){{0,2}}vllm(?![\w-]*(?:-|_)[a-z])[^\n:：=\d]{{0,48}}[:：|]\W*{_VERSION}",  # noqa: RUF001
    rf"(?:API server version|LLM engine \(|vllm-openai:|\bvllm ?==) ?{_VERSION}",
    rf"\bvllm\W{{1,3}}(?:version\W{{1,3}})?{_VERSION}",
    r"(?<![\w.])v(0\.\d+\.\d+)\b",
]
_PROMPT = r"[ \t]*(?:(?:\([\w.-]+\) )?(?:[\w.-]+@\S+)?[$#%] )?"
_VARIABLES = r"""(?:(?:export )?[A-Za-z_]\w*=(?:"[^"\n]*"|'[^'\n]*'|[^\s"'\\])*(?: *\\\n| *&&|\s)\s*+){0,30}"""
_SERVE = r"(?:nohup |uv run )?(?:vllm serve\b|python[\d.]* -m vllm\.entrypoints|(?:sudo )?docker run\b)"
_FENCE = re.compile(r"^[ \t]*(```+|~~~+)[^\n]*\n(.*?)^[ \t]*\1", re.MULTILINE | re.DOTALL)
_CALLS = re.compile(r"^\s*(?:import|from) (vllm|openai|requests|httpx|aiohttp|anthropic|urllib)\b", re.MULTILINE)
_ERROR_LINE = re.compile(r"\b((?:[A-Z]\w*)?(?:Error|Exception)): (.+)")
_RESPONSE = re.compile(r"""["']message["']: ?(?:"((?:[^"\\]|\\.)+)"|'([^']+)')""")
_ADDRESS = re.compile(
    r"(?:https?://[^/\s'\"]+|\$\{?\w+\}?)(?=/(?:v\d|health|metrics|tokenize|detokenize|pooling|score|rerank|classify)\b)"
)
_PREFIX = re.compile(r"^(\([^()]*pid=\d+\) ?)*([A-Z]+ \d\d-\d\d [\d:]+ \[[^\]]+\] ?)?", re.MULTILINE)
_LONGEST_LINE = 20_000


@dataclass
class Report:
    title: str = ""
    version: str | None = None
    serve: str | None = None
    client_name: str = "client.sh"
    client: str = ""
    symptom: str | None = None
    doubts: list[str] = field(default_factory=list)


def read_report(text: str) -> Report:
    text = ESCAPES.sub("", text).replace("\xa0", " ")
    text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))
    heading = re.search(r"^\W*\[Bug\]:? *(.+)|\A\s*# +(.+)", text, re.MULTILINE)
    report = Report(title=(heading[1] or heading[2])[:200] if heading else "", symptom=_symptom(text))
    places = (re.findall(place, text, re.MULTILINE | re.IGNORECASE) for place in _VERSION_PLACES)
    versions = list(dict.fromkeys(next(filter(None, places), [])))
    report.version = next(iter(versions), None)
    if len(versions) > 1:
        report.doubts.append(f"The report names the versions {', '.join(versions[:5])}, and the first was taken.")
    port = _find_server(text, report)
    programs = [code for code in _programs(text) if _CALLS.search(code)]
    curls = [*_commands(text, r"curl\b"), *re.findall(r"(?<!`)`(curl [^`\n]+)`", text)]
    curls = [command for command in curls if _ADDRESS.search(command) or "localhost" in command]
    if curls:
        report.client = "".join(f"{command}\necho\n" for command in curls)
    elif programs:
        report.client_name, report.client = "client.py", programs[0]
    if len(programs) > (not curls):
        report.doubts.append("The report has more Python code, which was left out.")
    # The reporter's host is not ours to call.
    report.client = _ADDRESS.sub(f"http://localhost:{port}", report.client)
    if elsewhere := re.search(r"https?://(?!localhost|127\.0\.0\.1|0\.0\.0\.0)[\w.-]+", report.client):
        report.doubts.append(f"The client names {elsewhere[0]}. A confined client cannot reach that.")
    if file := re.search(r"(?:-d|--data\S*|-F) ['\"]?(?:\w+=)?@([^\s'\"-][^\s'\"]*)", report.client):
        report.doubts.append(f"The client reads the file {file[1]}. Put it beside the notebook, and in `files`.")
    return report


def _find_server(text: str, report: Report) -> int:
    commands = [each for each in _commands(text, _SERVE) if "vllm" in each]
    # A name in a sentence is a mention, and a command has a model.
    commands += [each for each in re.findall(rf"`({_SERVE} [^`\n]+)`", text) if len(each.split()) > 2]
    labelled = re.sub(r"(?m)^[^\n`]{1,80}?[:\uff1a] *(?=\S)", "", text)  # as in "Start it with: vllm serve ..."
    commands = list(dict.fromkeys(commands or (each for each in _commands(labelled, _SERVE) if "vllm" in each)))
    if len(commands) > 1:
        report.doubts.append(f"The report has {len(commands)} server commands, and one of them was taken.")
    refusals = []
    for command in commands:
        try:
            port = read_serve_line(command).port
        except InputError as error:
            refusals.append(str(error))
        else:
            report.serve = command
            return port
    report.serve = next(iter(commands), None)
    report.doubts += refusals[:1]
    return 8000


def _commands(text: str, program: str) -> Iterator[str]:
    """Each runs on over backslashes and open quotes, and over lines that lost their backslash."""
    for found in re.finditer(rf"^{_PROMPT}({_VARIABLES})(?={program})", text, re.MULTILINE):
        first, *lines = text[found.end() : found.end() + 5 * _LONGEST_LINE].split("\n")[:500]
        command = first.rstrip()
        for line in lines:
            if line.lstrip().startswith(("```", "~~~")):
                break
            if command.endswith("\\") or _has_an_open_quote(command):
                command += f"\n{line.rstrip()}"
            elif re.match(r"\s*--?[a-zA-Z]", line):
                command += f" \\\n{line.rstrip()}"
            else:
                break
        yield found[1] + command


def _has_an_open_quote(command: str) -> bool:
    try:
        shlex.split(command)
    except ValueError:
        return True
    return False


def _programs(text: str) -> Iterator[str]:
    for _, block in _FENCE.findall(text):
        try:
            ast.parse(code := textwrap.dedent(block))
        except (SyntaxError, ValueError, RecursionError):
            continue
        yield code


def _symptom(text: str) -> str | None:
    """The error's message as a regular expression. Numbers and ids are left open, since they differ here."""
    if cause := choose_cause(logged_errors(text)):
        kind, message = cause["type"], cause["message"]
    else:
        prose = re.sub(r"(?im)^\W*(expected|after the fix).*", "", _PREFIX.sub("", text))
        errors = [each for each in _ERROR_LINE.findall(prose) if not each[0].startswith("EngineDead")]
        responses = [
            found for found in _RESPONSE.finditer(prose) if "error" in prose[max(0, found.start() - 40) :][:80]
        ]
        if not (errors or responses):
            return None
        kind, message = errors[0] if errors else ("", _unescaped(responses[0][1] or responses[0][2]))
    if inner := _RESPONSE.search(message):  # a client's exception that only passes on the server's words
        kind, message = "", _unescaped(inner[1] or inner[2])
    words = re.split("[`\n]", message.strip(" `"))[0][:120]  # prose goes on after a backtick
    # A response has the message without its type, and with its quotes escaped.
    text = words if len(words) > 15 or not kind else f"{kind}: {words}".rstrip(": ")
    parts = re.split(r"""(\S*\d\S*|["\\])""", text)
    pattern = "".join(r"\S+" if index % 2 else re.escape(part) for index, part in enumerate(parts))
    return pattern.replace("\\ ", " ") if re.search("[^\\W\\d]{3}", "".join(parts[::2])) else None


def _unescaped(text: str) -> str:
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text
