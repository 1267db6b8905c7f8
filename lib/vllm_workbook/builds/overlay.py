"""Lays patched files over a build, in a folder that goes first on the import path."""

import os
import shutil
from pathlib import Path

from .build import Build


def lay_overlay(build: Build, site: Path) -> None:
    """Only the folders that lead to a changed file are real. Everything else is a link to the build."""
    stock = build.package.parent
    folders = {parent for name in build.changes for parent in Path(name).parents if parent.parts}
    laid = {*map(str, folders), *build.changes}
    for folder in sorted(folders):
        (site / folder).mkdir()
        for entry in _entries_of(stock / folder):
            name = f"{folder}/{entry.name}"
            if name in laid:
                continue
            if entry.name == "__pycache__":
                (site / name).mkdir()
                # Bytecode is trusted by size and time alone, so a changed file must not inherit any.
                for file in _entries_of(stock / name):
                    if f"{folder}/{file.name.partition('.')[0]}.py" not in laid:
                        os.symlink(file, f"{site}/{name}/{file.name}")  # noqa: PTH211 - thousands of them
            elif entry.name.endswith(".py"):
                # A copy, so that code which resolves its own path finds the patched data files beside it.
                shutil.copy2(entry, f"{site}/{name}")
            else:
                (site / name).symlink_to(entry)
    for changed, content in build.changes.items():
        if isinstance(content, Path):
            (site / changed).symlink_to(content)
        elif content is not None:
            (site / changed).write_bytes(content)


def _entries_of(folder: Path) -> list[os.DirEntry[str]]:
    return list(os.scandir(folder)) if folder.is_dir() else []
