"""Editable copies of a build's files, and the patch that they amount to."""

import difflib
import fnmatch
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..system.git import git
from .build import Build
from .patches import Patch, parse_patch


@dataclass(frozen=True)
class Edits:
    build: Build
    folder: Path  # holds vllm/, with only the files that were asked for

    def copy(self, file: str) -> Path:
        """The copy of a file, which may be given as a pattern. One that is already there keeps its edits."""
        sources = self.build.sources()
        wanted = file if file.startswith("vllm/") else f"vllm/{file}"
        names = fnmatch.filter(sources, wanted)
        if len(names) != 1:
            namesakes = [name for name in sources if Path(name).name == Path(file).name]
            close = names or namesakes or difflib.get_close_matches(wanted, sources)
            hint = f" Did you mean {', '.join(close[:5])}?" if close else ""
            raise InputError(f"{file} is not one Python file of vLLM {self.build.version}.{hint}")
        if not (path := self.folder / names[0]).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.build.read(names[0]) or b"")
        return path

    def patch(self, name: str = "edits.patch") -> Patch | None:
        """As `git diff` would give it in a checkout. None if nothing is changed."""
        with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
            for side in "ab":
                Path(scratch, side).mkdir()
            for path in self.folder.glob("vllm/**/*.py"):
                file = path.relative_to(self.folder)
                if any(part.startswith(".") for part in file.parts):  # JupyterLab's checkpoints
                    continue
                for side, content in (("a", self.build.read(str(file))), ("b", path.read_bytes())):
                    if content is not None:
                        Path(scratch, side, file).parent.mkdir(parents=True, exist_ok=True)
                        Path(scratch, side, file).write_bytes(content.replace(b"\r\n", b"\n"))
            git(
                Path(scratch),
                "diff",
                "--no-index",
                "--no-prefix",
                "--no-renames",
                "--output=diff",
                "a",
                "b",
                statuses=(0, 1),
            )
            diff = (
                Path(scratch, "diff").read_bytes().replace(b"diff --git b/", b"diff --git a/")
            )  # as it names a new file
        return parse_patch(name, diff) if diff else None
