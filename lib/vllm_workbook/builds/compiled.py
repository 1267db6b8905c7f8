"""A checkout's compiled code, which counts only if the user has built it."""

import hashlib
from pathlib import Path

from ..system.git import git
from .patches import COMPILED_ROOTS

Blobs = dict[str, str]  # git's id of each file's content


def committed_blobs(folder: Path, ref: str) -> Blobs:
    listing = git(folder, "ls-tree", "-r", "-z", ref, *COMPILED_ROOTS, in_repository=True).stdout
    rows = [row.split(maxsplit=3) for row in listing.decode(errors="replace").split("\0") if row]
    return {name: blob for _, kind, blob, name in rows if kind == "blob"}


def working_blobs(folder: Path, is_under_git: bool) -> Blobs:
    if is_under_git:  # which leaves out what a build has made
        options = ["-z", "--cached", "--others", "--exclude-standard"]
        listing = git(folder, "ls-files", *options, *COMPILED_ROOTS, in_repository=True).stdout
        paths = [folder / name for name in listing.decode(errors="replace").split("\0") if name]
    else:
        paths = [path for root in COMPILED_ROOTS for path in (folder / root, *(folder / root).rglob("*"))]
    return {str(path.relative_to(folder)): _blob_id(path) for path in paths if path.is_file() or path.is_symlink()}


def _blob_id(path: Path) -> str:
    content = bytes(path.readlink()) if path.is_symlink() else path.read_bytes().replace(b"\r\n", b"\n")
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def differing(one: Blobs, other: Blobs) -> str:
    """The files that differ, in words. Empty if none does."""
    names = sorted({name for name, _ in one.items() ^ other.items()})
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
