"""Makes diffs, as `git diff` would give them in a checkout."""

import functools
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..system.git import git
from .build import Build
from .patches import is_compiled

Files = Mapping[str, bytes | None]
_Contents = tuple[tuple[str, bytes | None], ...]


def diff_of(old: Files, new: Files) -> bytes:
    return _diff_of(tuple(old.items()), tuple(new.items()))


@functools.lru_cache(maxsize=4)  # a checkout's against its release has hundreds of files, and is asked for often
def _diff_of(old: _Contents, new: _Contents) -> bytes:
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        for side, files in (("a", old), ("b", new)):
            Path(scratch, side).mkdir()
            for name, content in files:
                if content is not None:
                    Path(scratch, side, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, side, name).write_bytes(content.replace(b"\r\n", b"\n"))
        options = ["--no-index", "--no-prefix", "--no-renames", "--no-ext-diff", "--no-color", "--output=diff"]
        git(Path(scratch), "diff", *options, "a", "b", statuses=(0, 1))
        return Path(scratch, "diff").read_bytes().replace(b"diff --git b/", b"diff --git a/")  # as it names a new file


def wheel_of(build: Build) -> Build:
    return replace(build, changes={}, checkout="", amendments=(), requirements=())


def diff_between(old: Build, new: Build) -> tuple[bytes, list[str]]:
    """Of two builds over one wheel. The list names the files that differ and that no diff can hold."""
    names = sorted(
        name for name in {*old.changes, *new.changes} if old.changes.get(name, 0) != new.changes.get(name, 0)
    )
    texts = [name for name in names if _is_text(old, name) and _is_text(new, name)]
    diff = diff_of({name: old.read(name) for name in texts}, {name: new.read(name) for name in texts})
    return diff, sorted(set(names) - set(texts))


def _is_text(build: Build, name: str) -> bool:
    if is_compiled(PurePosixPath(name)) or isinstance(build.changes.get(name), Path):
        return False
    content = build.read(name) or b""
    return b"\0" not in content and content.decode(errors="replace").encode() == content
