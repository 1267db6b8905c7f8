"""pr-comment.md, under the headings of vLLM's pull request template."""

import importlib.metadata
import json
import re
from collections.abc import Callable
from pathlib import Path

from ..builds.patches import Patch
from ..catalogue.entries import UPSTREAM
from ..report.account import ONLY_THE_FILES, account_of, catalogued, headline
from ..report.cards import environment_rows, render
from ..results.redact import redact_patch
from ..results.result import Rebuild, Result
from ..system.files import sha256_of
from . import markdown
from .telling import PYTEST_SUMMARY, in_short, output, printed, telling

GITHUB_LIMIT = 65_536  # characters
_MOST_FILES = 4


def comment(folder: Path, result: Result, clean: Callable[[str], str], notes: list[str]) -> str:
    account, entry = account_of(folder, result), catalogued(result)
    runs, stock = result.arms + result.rechecks, telling(result.arms, "stock")
    fixed = telling(
        [arm for arm in runs if arm.outcome != "healthy" or (stock and arm.inputs == stock.inputs)], "fixed"
    )
    logs = {arm.log: clean(arm.read_log(folder)) for arm in (stock, fixed) if arm}
    both = set(printed(stock, logs[stock.log])) & set(printed(fixed, logs[fixed.log])) if stock and fixed else set()
    warnings = result.caveats + [arm.warning for arm in result.arms]
    is_only_printed = stock and stock.cause == "symptom-printed" and fixed and fixed.has_no_check
    if is_only_printed and result.verdict == "fix-confirmed":
        warnings.append("The script has no check, so only its output tells that the answer is now right")
    sides = [
        {"title": title, "on": on, "lines": in_short(arm, logs[arm.log], both), "output": output(arm, logs[arm.log])}
        for title, arm, on in [("Before", stock, _stock_name(result)), ("After", fixed, _fixed_name(result))]
        if arm
    ]
    values = {
        "result": result,
        "headline": headline(result),
        "motivation": clean(account.motivation),
        "remedy": "" if account.remedy.startswith(ONLY_THE_FILES) else clean(account.remedy),
        "is_ours": entry is not None and is_the_catalogued_fix(result),
        "issue": result.issue and f"{UPSTREAM}/issues/{result.issue}",
        "files": _changed_files(account.fixes),
        "most_files": _MOST_FILES,
        "patches": {patch.name: redact_patch(patch.text, clean) for patch in account.fixes},
        "sides": sides,
        "tests": [(found, _pytest_line(folder, found.logs[-1:])) for found in result.upstream_tests],
        "warnings": list(dict.fromkeys(filter(None, warnings))),
        "install": _install_command(),
        "notes": notes,
        "environment": environment_rows(result),
        "prose": markdown.prose,
    }
    room = 20_000  # for each patch and output, and for the table of arms
    while True:
        text = render(
            "pr-comment.md.jinja",
            __package__,
            arms=[run for run in runs if run.purpose != "round"][: max(2, room // 200)],
            code=lambda text, room=room: markdown.code(text[: max(room, 400)]),
            block=lambda text, kind, end=False, room=room: markdown.block(text, kind, max(room, 1000), end),
            **values,
        )
        # GitHub counts characters; counting bytes is safe whichever way it counts them.
        if len(text.encode()) <= GITHUB_LIMIT or room == 0:
            return text.encode()[:GITHUB_LIMIT].decode(errors="ignore")
        room //= 2


def is_the_catalogued_fix(result: Result) -> bool:
    entry = catalogued(result)
    if entry is None or len(result.patches) != 1:
        return False
    folder = entry.patch("fix", entry.release).parent
    return result.patches[0].sha256 in map(sha256_of, folder.glob("fix*.patch"))


def _name_of(rebuild: Rebuild) -> str:
    if rebuild.commit:
        return f"{rebuild.commit}, over the {rebuild.release} wheel"
    return f"vLLM {rebuild.release}" + (" with changes" if rebuild.diffs else "")


def _stock_name(result: Result) -> str:
    if result.stock_build and result.stock_build.commit:
        return _name_of(result.stock_build)
    return result.build or next((f"vLLM {arm.vllm}" for arm in result.arms if arm.vllm), "stock")


def _fixed_name(result: Result) -> str:
    return _name_of(result.fixed_build) if result.fixed_build else "the same build with this change"


def _changed_files(patches: list[Patch]) -> dict[str, list[int]]:
    """The lines added to each, and removed."""
    counts: dict[str, list[int]] = {}
    for diff in (diff for patch in patches for diff in patch.files + patch.tests):
        signs = [line[0] for line in diff.hunks]
        added, removed = counts.get(diff.name, [0, 0])
        counts[diff.name] = [added + signs.count("+"), removed + signs.count("-")]
    return counts


def _pytest_line(folder: Path, logs: list[str]) -> str:
    texts = [(folder / log).read_text(encoding="utf-8", errors="replace") for log in logs]
    return "".join(PYTEST_SUMMARY.findall("".join(texts))[-1:])


def _install_command() -> str:
    """The package index has no such project, so only where this copy came from will do."""
    origin = json.loads(importlib.metadata.distribution("vllm-workbook").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and re.fullmatch(r"https://[\w.-]+/[\w./-]+", origin["url"]):
        return f"pip install git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return "pip install .  # in a clone of vllm-workbook"
