"""Writes the bundle into a result folder."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..builds.patches import read_patch
from ..builds.releases import newer_release
from ..errors import InputError
from ..report.account import account_of, catalogued
from ..report.page import page_html
from ..results.folders import COMMIT, ISSUE, MARK
from ..results.redact import redact_patch, redact_python, redact_tree
from ..results.result import Result, Verdict
from ..results.secrets import redactor_for
from ..results.signs import PLACEHOLDER
from ..results.stored import open_result, script_files
from ..system.ownership import listed, set_aside, write_ours
from .comment import comment, is_the_catalogued_fix
from .commit import as_a_commit
from .issue import issue
from .repro import repro_script

HASHES = "hashes.json"  # of every other file in the archive
ATTACHMENT_LIMIT = 25 * 10**6  # GitHub's


@dataclass(frozen=True)
class Bundle:
    verdict: Verdict
    files: list[Path]
    notes: list[str]  # where it had to differ from what was tested, and which of the user's files it holds


@dataclass(frozen=True)
class Contents:
    """What is shared of one result, by its name in the archive."""

    verdict: Verdict
    whole: dict[str, str | bytes]
    logs: dict[str, str]  # these may be cut
    notes: list[str]


def write_bundle(folder: Path, into: Path | None = None, also_on: str = "") -> Bundle:
    """`also_on` is the newest release, if the defect has just shown there too."""
    into = into or folder
    contents = contents_of(folder)
    if contents.verdict == "reproduced":
        contents.whole[ISSUE] = issue_of(folder, contents, also_on)
    script = into / "repro.py"
    if script.exists() and not script.read_bytes().startswith(MARK.encode()):
        raise InputError(f"{script} is not from an earlier bundle, and would be replaced. Move it away first.")
    files = {
        name: contents.whole[name] for name in (ISSUE, "pr-comment.md", "repro.py", COMMIT) if name in contents.whole
    }
    files["evidence.zip"] = archive_of(contents.whole, contents.logs)
    if _packed_verdict(into / "evidence.zip") not in (None, contents.verdict):  # it may be the only proof there is
        for name in (ISSUE, "pr-comment.md", "repro.py", COMMIT, "evidence.zip"):
            if (into / name).exists():
                set_aside(into / name)
    for name, content in files.items():
        write_ours(into, name, content)
    result = Result.load(folder)
    notes = contents.notes + _own_files(contents, result)
    if ISSUE in files and result.script and " on vLLM " in result.title and account_of(folder, result).is_made_up:
        notes.append(
            "issue.md is titled after the failure. For a better one, give `check` a --title or the script a docstring."
        )
    if not also_on and (newer := newer_release(next((arm.vllm for arm in result.arms if arm.vllm), None))):
        notes.append(f"vLLM {newer} is newer, and may have mended this. `bundle --newest` tries it first.")
    return Bundle(contents.verdict, [into / name for name in files], notes)


def issue_of(folder: Path, contents: Contents, also_on: str = "") -> str:
    stored = open_result(folder)
    clean = redactor_for(folder, stored)
    result = Result.model_validate(redact_tree(stored.model_dump(), clean))
    result.patches = stored.patches
    names = script_files(folder, stored) if stored.script else ["repro.py"]
    files = {name.removeprefix("script/"): str(contents.whole[name]) for name in names}
    return issue(folder, result, files, clean, also_on)


def _own_files(contents: Contents, result: Result) -> list[str]:
    """In words, so that nobody shares one unawares."""
    own = [name.removeprefix("script/") for name in contents.whole if name.startswith(("script/", "patches/"))]
    lines = [f"Your files in the bundle: {', '.join(own)}."] if own else []
    untracked = {name for build in (result.stock_build, result.fixed_build) if build for name in build.untracked}
    if untracked:
        lines.append(f"Those diffs hold files that your checkout does not track: {', '.join(sorted(untracked))}.")
    return lines


def _packed_verdict(archive: Path) -> str | None:
    try:
        with zipfile.ZipFile(archive) as earlier:
            return str(json.loads(earlier.read("result.json"))["verdict"])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None


def contents_of(folder: Path, with_script: bool = True) -> Contents:
    stored = open_result(folder)
    notebook = _read_notebook(folder / "notebook.ipynb")
    clean = redactor_for(folder, stored)
    result = Result.model_validate(redact_tree(stored.model_dump(), clean))
    result.patches = stored.patches  # their paths must still open
    whole: dict[str, str | bytes] = {}
    notes: list[str] = []
    if with_script:
        whole["repro.py"], notes = _shareable_script(repro_script(folder, stored, clean), clean)
    for path in [record.path for record in stored.patches] + stored.build_diffs:
        raw = (folder / path).read_bytes()
        text = raw.decode() if path.endswith("requirements.txt") else read_patch(folder / path).text
        cleaned = redact_patch(text, clean)
        whole[path] = raw if cleaned == text else cleaned
        if whole[path] != raw:
            notes.append(f"A secret or a local name was taken out of {path}, so its SHA-256 is not the tested one's.")
    for build in filter(None, (result.stock_build, result.fixed_build)):
        if build.missing and (note := f"To rebuild what was tested, the bundle lacks {build.missing}.") not in notes:
            notes.append(note)
    if (entry := catalogued(stored)) and is_the_catalogued_fix(stored):
        whole[COMMIT] = as_a_commit(folder, stored, entry)
    whole["pr-comment.md"] = comment(folder, result, clean, notes)
    whole["report.html"] = page_html(folder)
    whole["result.json"] = json.dumps(redact_tree(json.loads((folder / "result.json").read_bytes()), clean), indent=1)
    if notebook:
        whole["notebook.ipynb"] = json.dumps(redact_tree(notebook, clean), indent=1)
    for name in script_files(folder, stored):
        text = (folder / name).read_text(encoding="utf-8")
        whole[name] = redact_python(text, clean) if name.endswith(".py") else clean(text)
    return Contents(result.verdict, whole, _logs(folder, stored, clean), notes)


def _read_notebook(path: Path) -> object:
    """None for a notebook that is being run by hand, and so is not in the folder."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except ValueError:
        raise InputError(f"{path} is empty or damaged; the disk may have been full. Run again.") from None


def _shareable_script(source: str, clean: Callable[[str], str]) -> tuple[str, list[str]]:
    cleaned = redact_python(source, clean)
    marks = sorted(set(re.findall(rf"{PLACEHOLDER}\d+", cleaned)))
    if not marks:
        return cleaned, []
    note = f"In repro.py, {', '.join(marks)} took the place of a secret. Fill in your own if a real one is needed."
    return cleaned.replace(MARK, f"{MARK}\n# {note}", 1), [note]


def _logs(folder: Path, result: Result, clean: Callable[[str], str]) -> dict[str, str]:
    """Those of the runs that count. A cell that was run again has left others, which are not evidence."""
    names = [name for name in result.named_files() if not name.startswith("patches/")]
    others = [f"logs/{path.name}" for path in folder.glob("logs/[a-z]*.log") if not path.is_symlink()]
    names += listed(folder).keys() & others
    return {name: clean((folder / name).read_text("utf-8", "replace")) for name in sorted(set(names))}


def archive_of(whole: dict[str, str | bytes], logs: dict[str, str]) -> bytes:
    room = max(map(len, logs.values()), default=0)
    while True:
        archive = _zipped(whole | {name: _cut(name, text, room) for name, text in logs.items()})
        if len(archive) <= ATTACHMENT_LIMIT or not room:
            return archive
        room //= 2


def _cut(name: str, text: str, room: int) -> str:
    if name.endswith(".jsonl"):  # each step of a trace builds on those before it
        return text[:room]
    half = room // 2
    return (
        text if len(text) <= room else f"{text[:half]}\n[... cut to fit GitHub's limit ...]\n{text[len(text) - half :]}"
    )


def _zipped(files: dict[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
        hashes = {name: hashlib.sha256(archive.read(name)).hexdigest() for name in files}
        archive.writestr(HASHES, json.dumps(hashes, indent=1))
    return buffer.getvalue()
