"""What the author says of a defect's cause and its fix, wherever they wrote it."""

import ast
import email.header
import json
import re
from dataclasses import dataclass
from pathlib import Path

from ..builds.patches import Patch, read_patch
from ..catalogue.entries import Defect, defects
from ..errors import InputError
from ..results.result import Result

_UNWRITTEN = ("Say here what breaks", "This was drafted from a report", "The script is healthy when")
_LONGEST = 1500  # characters
ONLY_THE_FILES = "It changes"  # how a remedy starts that has no more to say


@dataclass(frozen=True)
class Account:
    motivation: str  # a paragraph, in which only `code` is markup
    cause: str  # one sentence
    remedy: str  # one sentence
    fixes: list[Patch]
    is_our_fix: bool  # the catalogued one
    is_made_up: bool  # the author wrote nothing, so the motivation only says what failed
    where: str  # a sentence that names the files at fault


def account_of(folder: Path, result: Result) -> Account:
    entry, fixes = catalogued(result), fixes_in(folder, result)
    told = _introduction(folder / "notebook.ipynb", entry) or _docstring(folder, result) or (entry and entry.cause)
    motivation = " ".join((told or _what_failed(result)).split())[:_LONGEST]
    first_sentence = re.split(r"(?<=[.?!]) (?=[A-Z`])", motivation)[0]
    version = next((arm.vllm for arm in result.arms if arm.vllm), None)
    ours = [read_patch(entry.patch("fix", version or entry.release))] if entry else []
    is_our_fix = bool(ours) and [patch.raw for patch in fixes] == [ours[0].raw]
    cause = (entry and entry.cause) or first_sentence
    return Account(motivation, cause, _remedy(fixes, result), fixes, is_our_fix, not told, _where(result, fixes, ours))


def _where(result: Result, fixes: list[Patch], ours: list[Patch]) -> str:
    role, outcome = ("fixed", "other-failure") if result.is_a_regression else ("stock", "symptom")
    failed = [arm.failure for arm in result.arms if arm.failure and (arm.role, arm.outcome) == (role, outcome)]
    parts = [f"It is raised in `{frame.file}`, line {frame.line}." for each in failed if (frame := each.vllm_frame)][:1]
    is_proved = result.verdict == "fix-confirmed" or result.is_a_regression
    is_said = is_proved and not any(map(subject_of, fixes))  # by the sentence on the fix
    if is_said and fixes:
        return " ".join(parts)
    if files := _files_of(fixes if is_proved else ours):
        whose = "Your patch" if result.is_a_regression else "The fix" if is_proved else "The catalogued fix"
        parts.append(f"{whose} is in {files}.")
    called = next((arm.first_called for arm in result.arms if arm.outcome == "symptom" and arm.first_called), "")
    return " ".join(parts) or (
        called and f"No file is proved to be at fault. The script's first call is to `{called}`."
    )


def _files_of(patches: list[Patch]) -> str:
    names = list(dict.fromkeys(diff.name for patch in patches for diff in patch.files))
    more = f" and {len(names) - 2} more" if len(names) > 2 else ""
    return ", ".join(f"`{name}`" for name in names[:2]) + more


def catalogued(result: Result) -> Defect | None:
    entry = defects().get(result.defect)
    return entry if entry and entry.title == result.title else None


def fixes_in(folder: Path, result: Result) -> list[Patch]:
    paths = [folder / name for name in [*(patch.path for patch in result.patches), result.fix_diff] if name]
    try:
        return [read_patch(path) for path in paths]
    except InputError:  # the page of a damaged folder must still open
        return []


def _introduction(notebook: Path, entry: Defect | None) -> str:
    """The first paragraph under the notebook's title."""
    try:
        cells = json.loads(
            (notebook if notebook.exists() or entry is None or entry.script else entry.notebook).read_bytes()
        )["cells"]
    except (OSError, ValueError):
        return ""
    texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"]
    first = next((text for text in texts if text.startswith("# ")), "")
    paragraph = next((each for each in first.split("\n\n") if each.strip() and not each.startswith("#")), "")
    plain = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", paragraph).replace("**", "")
    return "" if plain.startswith(_UNWRITTEN) else plain


def _docstring(folder: Path, result: Result) -> str:
    """A chosen test's own, or the script's. A shell script has its first comment."""
    if result.script is None or not (path := folder / "script" / result.script.name).is_file():
        return ""
    text = path.read_text(encoding="utf-8", errors="replace")
    if result.script.is_shell:
        comment = re.match(r"(?:#!.*\n)?+\s*((?:#.*\n)+)", text)
        return re.sub(r"(?m)^# ?", "", comment[1]) if comment and result.script.name != "no-client.sh" else ""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return ""
    chosen = result.script.selection.partition("[")[0].rpartition("::")[2]
    tests = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    return (
        next((ast.get_docstring(test) for test in tests if test.name == chosen), None) or ast.get_docstring(tree) or ""
    )


def _what_failed(result: Result) -> str:
    arm = next((arm for arm in result.arms if arm.outcome == "symptom"), None)
    if arm is None:
        return ""
    detail = arm.detail.replace("`", "")
    how = f"prints `{detail.partition(': ')[2]}`" if arm.cause == "symptom-printed" else f"fails with `{detail}`"
    return f"On vLLM {arm.shown_build}, {arm.label} {how}."


def subject_of(patch: Patch) -> str:
    """The first line of its commit message, if it has one."""
    message = re.split(r"(?m)^(?:diff |--- |Index: )", patch.text)[0]
    if found := re.search(r"(?m)^Subject: (.*(?:\n[ \t].*)*)", message):
        subject = str(email.header.make_header(email.header.decode_header(" ".join(found[1].split()))))
        return re.sub(r"^\[PATCH[^\]]*\] ", "", subject)
    first_line = message.strip().partition("\n")[0]
    return "" if first_line.startswith(("```", "commit ", "From ")) else first_line[:200]


def _remedy(fixes: list[Patch], result: Result) -> str:
    of_the_commit = result.fixed_build.subject if result.fixed_build else ""
    if subject := of_the_commit or (len(fixes) == 1 and subject_of(fixes[0])):
        return f"{subject.rstrip('.')}."
    if files := _files_of(fixes):
        return f"{ONLY_THE_FILES} {files}."
    return "Another build was taken as the fix." if "Fixed build" in result.environment else ""


def headline(result: Result) -> str:
    """The verdict, for someone who does not know our words for it."""
    stock = next((f"vLLM {arm.shown_build}" for arm in result.arms if arm.vllm), "vLLM")
    stock = re.sub(r"^(vLLM \S+)-based checkout", r"a checkout based on \1", stock)
    if result.is_a_regression:
        return f"The script is healthy on {stock}, and this change breaks it."
    return {
        "fix-confirmed": f"The defect shows on {stock}, and this change removes it.",
        "fix-failed": f"The defect shows on {stock}, and this change is not a sound fix for it.",
        "reproduced": f"The defect shows on {stock}.",
        "not-reproduced": f"The defect did not show on {stock}.",
        "inconclusive": "This run could not tell whether the defect is there, or fixed.",
    }[result.verdict]
