"""Finds the release, the commands and the error in an issue's text."""

import ast
import json
import re
import textwrap
from dataclasses import dataclass, field

from ..errors import InputError
from ..inside.observe.tracebacks import ESCAPES, choose_cause, logged_errors
from ..runner.serve_line import read_serve_line
from . import guessing
from .blocks import Block, Document, read_markdown
from .shell import SERVE, as_a_client, commands

_VERSION = r"v?(\d+\.\d+(?:\.\d+)?(?:(?:rc|\.post|\.dev)\d+)*(?:\+[\w.]+)?)"
# The most telling come first. collect_env's label may be in any language.
_VERSION_PLACES = [
    rf"^[\s>*|-]*(?:\w+ ){{0,2}}vllm(?![\w-]*(?:-|_)[a-z])[^\n:：=\d]{{0,48}}[:：|]\W*{_VERSION}",  # noqa: RUF001
    rf"(?:API server version|LLM engine \(|vllm-openai:|\bvllm ?==) ?{_VERSION}",
    rf"\bvllm\W{{1,3}}(?:version\W{{1,3}})?{_VERSION}",
    r"(?<![\w.])v(0\.\d+\.\d+)\b",
]
_CALLS = re.compile(r"^\s*(?:import|from) (vllm|openai|requests|httpx|aiohttp|anthropic|urllib)\b", re.MULTILINE)
_ERROR_LINE = re.compile(r"\b((?:[A-Z]\w*)?(?:Error|Exception)): (.+)")
_RESPONSE = re.compile(r"""["']message["']: ?(?:"((?:[^"\\]|\\.)+)"|'([^']+)')""")
_ADDRESS = re.compile(
    r"(?:https?://[^/\s'\"]+|\$\{?\w+\}?)(?=/(?:v\d|health|metrics|tokenize|detokenize|pooling|score|rerank|classify)\b)"
)
_PREFIX = re.compile(r"^(\([^()]*pid=\d+\) ?)*([A-Z]+ \d\d-\d\d [\d:]+ \[[^\]]+\] ?)?", re.MULTILINE)
_SEVERAL_TOKENS = re.compile(r"\b(chunk|delta|multi-token|stream.interval)", re.IGNORECASE)
_PROBE = re.compile(r"/(health|metrics|version|ping|v1/models)\b")
_ENVIRONMENT = re.compile("PyTorch version|Collecting environment|collect_env", re.IGNORECASE)
_LONGEST_LINE = 20_000


@dataclass
class Report:
    title: str = ""
    version: str | None = None
    serve: str | None = None
    client_name: str = "client.sh"
    client: str = ""
    symptom: str | None = None
    is_symptom_quoted: bool = False  # and not from a traceback
    replies: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def read_report(text: str) -> Report:
    text = ESCAPES.sub("", text).replace("\xa0", " ")
    text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))
    heading = re.search(r"^\W*\[Bug\]:? *(.+)|\A\s*# +(.+)", text, re.MULTILINE)
    document = read_markdown(text)
    report = Report(title=(heading[1] or heading[2])[:200] if heading else "", symptom=_symptom(document.whole))
    places = (re.findall(place, document.whole, re.MULTILINE | re.IGNORECASE) for place in _VERSION_PLACES)
    versions = list(dict.fromkeys(next(filter(None, places), [])))
    report.version = next(iter(versions), None)
    if len(versions) > 1:
        report.doubts.append(f"The report names the versions {', '.join(versions[:5])}, and the first was taken.")
    report.is_symptom_quoted = bool(report.symptom) and not choose_cause(logged_errors(document.whole))
    port = _find_server(document, report)
    left = [block for block in document.blocks if not _is_about_the_set_up_or_the_error(block, report)]
    left = _find_client(document, left, report)
    left = _guess(document, left, report, port)
    for block in left:
        why = ", as it is not whole Python" if _CALLS.search(block.text) and not _is_a_program(block) else ""
        report.doubts.append(f"A block was left out{why}. It starts with: {' '.join(block.text.split())[:60]}")
    if variable := re.search(r"""environ\[['"](\w+)['"]\](?! *=[^=])""", report.client):
        report.doubts.append(f"The client reads the variable {variable[1]}. Write its value there instead.")
    # The reporter's host is not ours to call.
    report.client = _ADDRESS.sub(f"http://localhost:{port}", report.client)
    if elsewhere := re.search(r"https?://(?!localhost|127\.0\.0\.1|0\.0\.0\.0)[\w.-]+", report.client):
        report.doubts.append(f"The client names {elsewhere[0]}. A confined client cannot reach that.")
    if file := re.search(r"(?:-d|--data\S*|-F) ['\"]?(?:\w+=)?@([^\s'\"-][^\s'\"]*)", report.client):
        report.doubts.append(f"The client reads the file {file[1]}. Put it beside the notebook, and in `files`.")
    return report


def _find_server(document: Document, report: Report) -> int:
    def servers_in(text: str) -> list[str]:
        return [variables + command for variables, command in commands(text, SERVE) if "vllm" in command]

    found = [each for text in [*(block.text for block in document.blocks), document.prose] for each in servers_in(text)]
    # A name in a sentence is a mention, and a command has a model.
    found += [span for span in document.spans if re.match(SERVE, span) and len(span.split()) > 2 and "..." not in span]
    labelled = re.sub(r"(?m)^[^\n`]{1,80}?[:\uff1a] *(?=\S)", "", document.prose)  # as in "Start it with: vllm serve"
    found = list(dict.fromkeys(found or servers_in(labelled)))
    if len(found) > 1:
        report.doubts.append(f"The report has {len(found)} server commands, and one of them was taken.")
    refusals = []
    for command in found:
        try:
            port = read_serve_line(command).port
        except InputError as error:
            refusals.append(str(error))
        else:
            report.serve = command
            return port
    report.serve = next(iter(found), None)
    report.doubts += refusals[:1]
    return 8000


def _is_about_the_set_up_or_the_error(block: Block, report: Report) -> bool:
    is_the_server = any(commands(block.text, SERVE)) and as_a_client(block.text) == ("", [])
    is_the_error = report.symptom and re.search(report.symptom, block.text) and not _asks(block.text)
    return bool(
        is_the_server or _ENVIRONMENT.search(block.lead + block.text) or (is_the_error and not _is_a_program(block))
    )


def _asks(text: str) -> bool:
    return bool(re.search(r"\bcurl\b", text) and (_ADDRESS.search(text) or "localhost" in text))


def _is_a_program(block: Block) -> bool:
    try:
        ast.parse(textwrap.dedent(block.text))
    except (SyntaxError, ValueError, RecursionError):
        return False
    return bool(_CALLS.search(block.text))


def _find_client(document: Document, blocks: list[Block], report: Report) -> list[Block]:
    """Gives the blocks that it did not take."""
    programs = list(filter(_is_a_program, blocks))
    shells = [each for each in blocks if each not in programs and (_asks(each.text) or _CALLS.search(each.text))]
    shells = [each for each in shells if _asks(each.text) or re.search(r"\bpython[\d.]* +-", each.text)]
    loose = [variables + command for variables, command in commands(document.prose, r"curl\b")]
    loose = list(filter(_asks, loose + [span for span in document.spans if span.startswith("curl ")]))
    addresses = re.findall(r"\bcurl\b.*", "\n".join([*(each.text for each in shells), *loose]))
    if programs and all(map(_PROBE.search, addresses)):
        report.client_name, report.client = "client.py", textwrap.dedent(programs[0].text)
        return [each for each in blocks if each != programs[0] and each not in shells]
    for script, left_out in map(as_a_client, [*(each.text for each in shells), *loose]):
        report.client += f"{script}\necho\n"
        if left_out and not (report.symptom and re.search(report.symptom, "\n".join(left_out))):
            report.doubts.append(f"Lines of a shell block were left out of the client, from: {left_out[0][:60]}")
    return [each for each in blocks if each not in shells]


def _guess(document: Document, blocks: list[Block], report: Report, port: int) -> list[Block]:
    """Gives the blocks that it did not take."""
    is_offline = re.search(r"\b(import|from) vllm\b", report.client)
    if not (report.serve or is_offline) and (line := guessing.serve_line(document)):
        report.serve = line
        report.doubts.append(
            "`serve` is a guess from the report's prose. Check its flags, and give its model's Hub id."
        )
    said = guessing.reply(blocks) if "parser" in f"{report.serve} {report.title}".lower() and not is_offline else None
    if said:
        report.replies = [said.text.removesuffix("\n")]
        report.doubts.append(
            "`replies` is a guess from a block that the report quotes. It must be what the model said."
        )
    if report.serve and not report.client and (said or not report.symptom):
        report.client = guessing.plain_request(
            report.serve, port, said.text if said else "", "stream" in report.title.lower()
        )
        report.doubts.append("No request was found, so `client_text` is a guess. Make it the report's.")
    if said and _SEVERAL_TOKENS.search(document.prose):
        report.doubts.append(
            "If the defect needs several tokens in one piece of the stream, add `--stream-interval 8` to `serve`."
        )
    blocks = [each for each in blocks if each != said]
    shown = None if report.symptom else guessing.output(blocks)
    if shown:
        report.symptom = guessing.pattern_of(shown.text)
        report.doubts.append(
            "`symptom` is a guess from the report's output. Keep only what a healthy vLLM would not print."
        )
    return [each for each in blocks if each != shown]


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
