"""Writes that a kill cannot leave half done, and facts about files."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .locations import cache_folder, cache_root
from .locks import cache_lock


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_sizes(folder: Path) -> dict[int, int]:
    """Bytes on disk by inode, so that hard links can be counted once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                stat = Path(parent, name).lstat()
                sizes[stat.st_ino] = stat.st_blocks * 512
    return sizes


def made_once(kind: str, recipe: object, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for this JSON recipe. `fill` makes it, and what it leaves half-made is never used."""
    folder = cache_folder(kind) / hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
    if (made := cache_root() / kind / folder.name).exists():
        return made
    with cache_lock(f"{kind}-{folder.name}"):
        if not folder.exists():
            partial = folder.with_suffix(".part")
            shutil.rmtree(partial, ignore_errors=True)
            fill(partial)
            partial.rename(folder)
    return folder
