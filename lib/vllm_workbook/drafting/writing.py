"""Fills the notebook for server defects with what a report gave, and marks what it did not."""

import functools
import re
from typing import Any

from packaging.version import InvalidVersion, Version

from ..builds.commit_wheels import find_commit_wheel, release_near
from ..builds.releases import known_releases, nearest_release
from ..errors import WorkbookError
from ..inside.miniature.fitting import download_size
from ..inside.process.limits import available_memory
from ..notebook.templating import notebook_from
from ..system.hub import fetch
from ..system.locations import PACKAGE
from .reading import Report

TEMPLATES = PACKAGE / "drafting/templates"
EXAMPLE = Report(
    serve="vllm serve distilbert/distilgpt2 --max-model-len 512",
    client="""\
curl -s http://localhost:8000/v1/completions -H 'Content-Type: application/json' \\
  -d '{"prompt": "Hello", "max_tokens": 4}'
""",
)
_INTRODUCTION = "Say here what breaks, and for whom. Then change the server and the client until stock shows it."
_DRAFT = "This was drafted from a report, and none of it has run. Its commands are a stranger's, so they run confined."


def gaps_in(report: Report, build_is_given: bool) -> list[str]:
    gaps = list(report.doubts)
    if not build_is_given and (note := _build_for(report.version)[1]):
        gaps.append(note)
    is_offline = "import vllm" in report.client or "from vllm" in report.client
    if not (report.serve or is_offline):
        gaps.append("No server command was found. Put one in `serve`.")
    if not report.client:
        gaps.append("No request was found. Put one in `client_text`, unless the server fails as it starts.")
    if report.is_symptom_quoted:
        gaps.append("`symptom` is a guess from an error that the report quotes. A healthy vLLM must not say it.")
    if report.symptom is None:
        gaps.append('No error was found. Put what a wrong answer looks like in `symptom`, or "timeout" for a hang.')
    if not report.replies and not is_offline and re.search("parser", f"{report.serve} {report.title}", re.IGNORECASE):
        gaps.append("If the defect is in a parser, put what the model said in `replies`.")
    return gaps


@functools.cache
def _build_for(reported: str | None) -> tuple[str, str]:
    """What to run, and what the user should know of that choice."""
    newest = known_releases()[-1]
    try:
        version = Version(reported or "")
    except InvalidVersion:
        return str(newest), f"No vLLM version was found, so `vllm` is {newest}."
    release = nearest_release(version)
    if release.version == Version(version.public):
        return str(release), ""
    try:
        if wheel := find_commit_wheel(str(version)):
            return wheel.commit, ""
    except WorkbookError:
        release = release_near(str(version))
    why = f"The report is of {version}, whose wheel could not be had."
    return str(release), f"{why} The nearest release is {release}. `vllm` may be a checkout."


def server_notebook(name: str, report: Report, build: str | None) -> Any:
    introduction = [_INTRODUCTION]
    if report is not EXAMPLE:
        introduction = [_DRAFT, *(f"**TODO:** {_as_text(gap)}" for gap in gaps_in(report, build is not None))]
    return notebook_from(
        TEMPLATES / "server.md.jinja",
        title=_as_text(report.title or name),
        introduction="\n\n".join(introduction),
        build=build or _build_for(report.version)[0],
        trust=report is EXAMPLE,
        report=report,
        miniature=report is EXAMPLE or _needs_a_miniature(report),
    )


def _needs_a_miniature(report: Report) -> bool:
    """Unless each model that the report names is known to fit this machine as it is."""
    served = re.findall(r"(?:vllm serve|--model)[ =]+(?!-)(\S+)", report.serve or "")
    loaded = re.findall(r"""(?:\bLLM\(|\bmodel(?:_name|_id)?\s*=)\s*["']([^"']+)["']""", report.client, re.IGNORECASE)
    names = served or ([] if report.serve else loaded)
    if not names:
        return bool(report.serve or re.search(r"\b(LLM|\w*EngineArgs)\(", report.client))
    return not all(map(_fits, names))


def _fits(model: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) or not 0 < download_size(model) < available_memory() // 2:
        return False
    try:
        return (
            b"quantization_config" not in (fetch(model, "config.json", with_weights=False) / "config.json").read_bytes()
        )
    except (WorkbookError, OSError):
        return False


def _as_text(words: str) -> str:
    """Only `code` stays markup."""
    parts = re.split(r"(`[\w -]+`)", " ".join(words.split()))
    return "".join(
        part if index % 2 else re.sub(r"[<>&\[\]*_`$\\]", lambda found: f"&#{ord(found[0])};", part)
        for index, part in enumerate(parts)
    )
