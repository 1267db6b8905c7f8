"""Writes the bundle into a result folder."""

import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from ..builds.patches import read_patch
from ..errors import InputError
from ..report.page import page_html
from ..report.redact import redact_python, redact_tree, redactor
from ..result import Result
from .comment import comment
from .repro import MARK, repro_script

ATTACHMENT_LIMIT = 25 * 10**6  # GitHub's


def write_bundle(folder: Path, into: Path | None = None) -> tuple[Result, list[Path]]:
    into = into or folder
    stored = _load(folder)
    clean = redactor(folder.resolve())
    result = Result.model_validate(redact_tree(stored.model_dump(), clean))
    result.patches = stored.patches  # their paths must still open
    script = into / "repro.py"
    if script.exists() and not script.read_bytes().startswith(MARK.encode()):
        raise InputError(f"{script} is not from an earlier bundle, and would be replaced. Move it away first.")
    texts = {
        "pr-comment.md": comment(folder, result, clean),
        "repro.py": redact_python(repro_script(folder, stored), clean),
    }
    files = {name: text.encode() for name, text in texts.items()}
    files["evidence.zip"] = _archive(folder, texts, clean)
    into.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (partial := into / f"{name}.part").write_bytes(content)
        partial.replace(into / name)
    return result, [into / name for name in files]


def _load(folder: Path) -> Result:
    if not (folder / "result.json").exists():
        inner = sorted(str(path.parent) for path in folder.glob("*/result.json"))
        hint = f"Did you mean {', '.join(inner)}?" if inner else "Give a folder that `run` or `check` wrote."
        raise InputError(f"{folder} has no result.json. {hint}")
    try:
        result = Result.load(folder)
    except ValidationError as error:
        problem = error.errors()[0]
        why = (
            "a newer vllm-workbook wrote it" if problem["loc"] == ("format",) else f"{problem['loc']}: {problem['msg']}"
        )
        raise InputError(f"Cannot read {folder / 'result.json'}: {why}.") from None
    named = [name for arm in result.arms + result.extras for name in (arm.log, arm.trace)] + [
        patch.path for patch in result.patches
    ]
    for name in named:  # a result folder may have come from someone else
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder / 'result.json'} names {name}, which is outside its folder.")
    return result


def _archive(folder: Path, texts: dict[str, str], clean: Callable[[str], str]) -> bytes:
    whole = texts | {"report.html": page_html(folder)}
    for name in ("result.json", "notebook.ipynb"):
        if (folder / name).exists():
            whole[name] = json.dumps(redact_tree(json.loads((folder / name).read_bytes()), clean), indent=1)
    logs: dict[str, str] = {}
    for path in sorted(path for kind in ("patches", "script", "logs") for path in (folder / kind).rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_file() and not path.is_symlink() and "__pycache__" not in name:
            text = read_patch(path).text if name.startswith("patches/") else path.read_text("utf-8", "replace")
            (logs if name.startswith("logs/") else whole)[name] = clean(text)
    room = max(map(len, logs.values()), default=0)
    while len(archive := _zipped(whole | {n: _cut(n, t, room) for n, t in logs.items()})) > ATTACHMENT_LIMIT and room:
        room //= 2
    return archive


def _cut(name: str, text: str, room: int) -> str:
    if name.endswith(".jsonl"):  # each step of a trace builds on those before it
        return text[:room]
    half = room // 2
    return (
        text if len(text) <= room else f"{text[:half]}\n[... cut to fit GitHub's limit ...]\n{text[len(text) - half :]}"
    )


def _zipped(files: dict[str, str]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()
