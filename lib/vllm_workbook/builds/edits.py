"""Editable copies of a build's files, and the patch that they amount to."""

import difflib
import fnmatch
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .build import Build
from .diffs import diff_of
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
        files = [path.relative_to(self.folder) for path in self.folder.glob("vllm/**/*.py")]
        # Hidden ones are JupyterLab's checkpoints.
        names = [str(file) for file in files if not any(part.startswith(".") for part in file.parts)]
        edited = {each: (self.folder / each).read_bytes() for each in names}
        diff = diff_of({each: self.build.read(each) for each in names}, edited)
        return parse_patch(name, diff) if diff else None
