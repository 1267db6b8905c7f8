"""Lays patched files over a build, in a folder that goes first on the import path."""

import shutil
from pathlib import Path

from .build import Build


def lay_overlay(build: Build, site: Path) -> None:
    """Only the folders that lead to a changed file are real. Everything else is a link to the build."""
    stock = build.package.parent
    folders = {parent for name in build.changes for parent in Path(name).parents if parent.parts}
    for folder in sorted(folders):
        (site / folder).mkdir()
        for entry in (stock / folder).glob("*"):
            name = folder / entry.name
            if name in folders or str(name) in build.changes:
                continue
            if entry.name == "__pycache__":
                # Bytecode is trusted by size and time alone, so a changed file must not inherit any.
                stale = [f"{Path(changed).stem}.*" for changed in build.changes if Path(changed).parent == folder]
                shutil.copytree(entry, site / name, ignore=shutil.ignore_patterns(*stale))
            elif entry.suffix == ".py":
                # A copy, so that code which resolves its own path finds the patched data files beside it.
                shutil.copy2(entry, site / name)
            else:
                (site / name).symlink_to(entry)
    for changed, content in build.changes.items():
        if isinstance(content, Path):
            (site / changed).symlink_to(content)
        elif content is not None:
            (site / changed).write_bytes(content)
