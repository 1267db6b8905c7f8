"""We replace only bytes that we wrote. Each folder that we write to lists them, and any other file is the user's."""

import contextlib
import itertools
import json
import os
import threading
from collections.abc import Mapping
from pathlib import Path

from .files import sha256_of, write_atomically
from .locations import cache_root
from .progress import progress

LIST = ".written-by-workbook"  # a JSON object: the SHA-256 of each file, by its path in the folder
KEPT = "Kept your file"
_updating = threading.RLock()


def write_ours(folder: Path, name: str, content: str | bytes) -> Path:
    raw = content.encode() if isinstance(content, str) else content
    path = folder / name
    if not (path.is_file() and path.read_bytes() == raw):
        _spare(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, raw)
    mark_ours(folder, name)
    return path


def make_room(folder: Path, name: str) -> Path:
    """For a file that another program writes. Call `mark_ours` once it has."""
    _spare(folder, name)
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def mark_ours(folder: Path, *names: str) -> None:
    adopt(folder, {name: sha256_of(folder / name) for name in names if (folder / name).is_file()})


def adopt(folder: Path, digests: Mapping[str, str]) -> None:
    with _updating:
        _save(folder, listed(folder) | dict(digests))


def remove_ours(folder: Path, *names: str) -> None:
    """Files or whole subfolders. A file that the user changed gets another name, and one that they added stays."""
    with _updating:
        digests = listed(folder)
        for name in names:
            top = folder / name
            inner = sorted(top.rglob("*"), reverse=True) if top.is_dir() and not top.is_symlink() else []
            for path in [*inner, top]:
                relative = str(path.relative_to(folder))
                digest = digests.pop(relative, None)
                if _has_digest(path, digest):
                    path.unlink()
                elif path.is_dir():
                    with contextlib.suppress(OSError):
                        path.rmdir()
                elif path.exists() and (digest or path == top):
                    set_aside(path)
        _save(folder, digests)


def set_aside(path: Path) -> None:
    """It stays in its folder, where a notebook still finds its patches."""
    marks = ("-kept" if number == 1 else f"-kept-{number}" for number in itertools.count(1))
    free = next(other for mark in marks if not os.path.lexists(other := path.with_stem(path.stem + mark)))
    path.rename(free)
    if not path.is_relative_to(cache_root().resolve()):  # a notebook's outputs must not depend on what the cache held
        progress.print(f"{KEPT} {path.name} as {os.path.relpath(free)}")


def listed(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / LIST).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError):
        set_aside(folder / LIST)
        return {}


def _spare(folder: Path, name: str) -> None:
    path = folder / name
    if (path.is_file() or path.is_symlink()) and not _has_digest(path, listed(folder).get(name)):
        set_aside(path)


def _has_digest(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and not path.is_symlink() and sha256_of(path) == digest


def _save(folder: Path, digests: dict[str, str]) -> None:
    if digests:
        write_atomically(folder / LIST, json.dumps(digests, indent=1, sort_keys=True) + "\n")
    else:
        (folder / LIST).unlink(missing_ok=True)
