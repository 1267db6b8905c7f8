"""One subject on one release. A cell is plain data, so any `concurrent.futures` executor can run it."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ..builds.install import Official
from ..catalogue.entries import VERDICT_ONLY, defects, find_defect_or_notebook
from ..catalogue.parameters import declared
from ..errors import InputError, SetupError
from ..results.result import Result
from ..results.stored import script_files
from ..runner.source import Script
from ..runner.warm import must_start_cold
from ..system.lifetime import dies_with_us
from ..system.locations import PACKAGE
from ..system.ownership import KEPT, remove_ours, write_ours
from ..system.progress import progress
from .commits import Commit

FINISHED = "logs/finished"  # among what a later run replaces, so it never outlives its result
_SHAPES_A_RUN = re.compile(r"VLLM_(?!WORKBOOK_)")


@functools.cache
def _workbook_digest() -> str:
    """Its version number does not change with each commit."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*")):
        if path.suffix in (".py", ".bash", ".toml", ".patch"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Subject:
    name: str
    command: tuple[str, ...]  # of vllm-workbook, without the build and the folder
    source: str
    script: Path | None = None

    @property
    def file(self) -> Path | None:
        """The user's own script or notebook."""
        return None if self.command[1] in defects() else Path(self.command[1])


def read_subjects(names: list[str], symptom: str | None, device: str | None, timeout: float | None) -> list[Subject]:
    """Every catalogued defect, if there are no names."""
    flags: tuple[str, ...] = ()
    if device:
        flags += ("--device", device)
    if timeout:
        flags += ("--timeout", str(timeout))
    subjects = list(dict.fromkeys(_subject(name, symptom, flags) for name in names or defects()))
    if len({subject.name for subject in subjects}) < len(subjects):
        raise InputError("Two of these have one name, and would share a row. Rename one, or run them apart.")
    if symptom is not None and not any(subject.script for subject in subjects):
        raise InputError("--symptom is for scripts. A notebook names its own.")
    return subjects


def _subject(name: str, symptom: str | None, flags: tuple[str, ...]) -> Subject:
    path = Path(name).expanduser()
    if name not in defects() and path.suffix != ".ipynb" and (path.suffix == ".py" or path.is_file()):
        script = Script.read(path, (), Path.cwd())
        watched = () if symptom is None else (f"--symptom={symptom}",)
        return Subject(script.path.name, ("check", str(script.path), *watched, *flags), script.text, script.path)
    defect = find_defect_or_notebook(name)
    needed = {"fix", *(flag.removeprefix("--") for flag in flags[::2])}
    if lacking := needed - declared(defect.notebook).keys():
        raise InputError(f"{defect.notebook.name} has no parameter {min(lacking)}. Add it to its cell.")
    cells = json.loads(defect.notebook.read_bytes())["cells"]
    code = json.dumps(["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"])
    if defect.script:
        code += defect.script.read_text(encoding="utf-8")
    return Subject(defect.id, ("run", str(defect.own_notebook or defect.id), "--no-fix", *flags), code)


@dataclass(frozen=True)
class Cell:
    subject: Subject
    release: Official | Commit
    out: Path
    build: str = ""  # what to run in place of the release itself
    column: str = ""  # what its folder is then called

    @property
    def folder(self) -> Path:
        return self.out / (self.column or str(self.release)) / self.subject.name

    def result(self) -> Result | None:
        """What an earlier run found, if it finished and nothing that it depends on has changed."""
        try:
            result = Result.load(self.folder)
            same = (self.folder / FINISHED).read_text() == self._fingerprint() and self._same_neighbours(result)
            return result if same else None
        except (OSError, ValueError):
            return None

    def run(self) -> Result:
        subject = self.subject
        remove_ours(self.folder, FINISHED)
        where = [
            "--vllm",
            self.build or str(self.release),
            "--out",
            str(self.folder if subject.script else self.folder.parent),
        ]
        page = self.folder / "report.html"  # written last
        if (self.folder / "result.json").exists():
            remove_ours(self.folder, page.name)
        done = subprocess.run(
            [sys.executable, "-m", "vllm_workbook", *subject.command, *where],
            env=os.environ | {VERDICT_ONLY: "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            preexec_fn=dies_with_us(),
        )
        for line in done.stderr.splitlines():
            if line.startswith(KEPT):
                progress.print(line)
        if done.returncode not in (0, 1, 125) or not (page.exists() and (self.folder / "result.json").exists()):
            raise SetupError((done.stderr.strip() or f"it ended with status {done.returncode}").splitlines()[-1])
        result = Result.load(self.folder)
        if result.arms or result.lacks:  # otherwise it stopped in its set-up, and is worth another try
            write_ours(self.folder, FINISHED, self._fingerprint())
        return result

    def _fingerprint(self) -> str:
        facts = [self.subject.command[2:], self.subject.source, _workbook_digest()]
        facts += sorted(f"{name}={value}" for name, value in os.environ.items() if _SHAPES_A_RUN.match(name))
        if must_start_cold():
            facts.append("cold")
        if self.build:
            facts.append(self.build)
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def _same_neighbours(self, result: Result) -> bool:
        """The result holds copies of the files beside the script that it read."""
        script, kept = self.subject.script, self.folder / "script"
        names = [Path(name).relative_to("script") for name in script_files(self.folder, result)]
        return script is None or all(
            (kept / name).read_bytes() == (script.parent / name).read_bytes()
            for name in names
            if name != Path(script.name)
        )
