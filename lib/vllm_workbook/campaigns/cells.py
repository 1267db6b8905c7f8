"""A cell is one subject on one build. It runs here or on another machine."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pathlib import Path

from ..catalogue.entries import defects, find_defect_or_notebook
from ..errors import InputError, WorkbookError
from ..execution.child import execute_apart
from ..execution.plan import notebook_parameters
from ..experiment.locating import Located
from ..pool.pool import Pool
from ..results.folders import replace_result
from ..results.result import Result
from ..results.stored import script_files
from ..runner.source import Script
from ..runner.warm import must_start_cold
from ..spec.rendering import chosen
from ..spec.spec import Spec
from ..system.locations import PACKAGE
from ..system.ownership import remove_ours, write_ours
from .parcels import pack, run_parcel

FINISHED = "logs/finished"  # among what a later run replaces, so it never outlives its result
_SHAPES_A_RUN = re.compile(r"VLLM_(?!WORKBOOK_)")
_FOR_ANY_SUBJECT = ("device", "timeout", "cold")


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
    spec: Spec
    code: str = ""


def read_subjects(names: Sequence[str], common: Spec) -> list[Subject]:
    """Every catalogued defect, if there are no names."""
    subjects = [_subject(name, common) for name in dict.fromkeys(names or defects())]
    if len({subject.name for subject in subjects}) < len(subjects):
        raise InputError("Two of these have one name, and would share a row. Rename one, or run them apart.")
    for_scripts = chosen(common, Spec.model_fields.keys() - _FOR_ANY_SUBJECT)
    if for_scripts and not any(subject.spec.script for subject in subjects):
        raise InputError(f"The option {min(for_scripts)} is for scripts. A notebook names its own.")
    return subjects


def _subject(name: str, common: Spec) -> Subject:
    path = Path(name).expanduser()
    if name not in defects() and path.suffix != ".ipynb" and (path.suffix == ".py" or path.is_file()):
        script = Script.read(path, (), Path.cwd())
        Located(spec := common.but(script=script.path))
        return Subject(script.path.name, spec, script.text)
    defect = find_defect_or_notebook(name)
    spec = Spec.of(
        defect=defect.own_notebook or defect.id, fix=False, verdict_only=True, **chosen(common, _FOR_ANY_SUBJECT)
    )
    if defect.script:
        return Subject(defect.id, spec)
    notebook_parameters(spec, defect)
    cells = json.loads(defect.notebook.read_bytes())["cells"]
    return Subject(defect.id, spec, json.dumps([cell["source"] for cell in cells if cell["cell_type"] == "code"]))


@dataclass(frozen=True)
class Cell:
    subject: Subject
    build: str
    column: Path  # the folder of this build's cells

    @property
    def spec(self) -> Spec:
        return self.subject.spec.but(vllm=self.build)

    @property
    def folder(self) -> Path:
        return self.column / self.subject.name

    def earlier_result(self) -> Result | None:
        """If that run finished, and nothing that it depends on has changed."""
        try:
            result = Result.load(self.folder)
            same = (self.folder / FINISHED).read_text() == self.fingerprint() and self._same_neighbours(result)
            return result if same else None
        except (OSError, ValueError):
            return None

    def fingerprint(self) -> str:
        facts = [
            self.spec.model_dump(exclude={"script", "defect"}),
            self.subject.code,
            _workbook_digest(),
            must_start_cold(),
        ]
        facts += sorted(f"{name}={value}" for name, value in os.environ.items() if _SHAPES_A_RUN.match(name))
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def _same_neighbours(self, result: Result) -> bool:
        """The result holds copies of the files beside the script that it read."""
        if self.spec.script is None:
            return True
        script, kept = Path(self.spec.script), self.folder / "script"
        names = {Path(name).relative_to("script") for name in script_files(self.folder, result)} - {Path(script.name)}
        return all((kept / name).read_bytes() == (script.parent / name).read_bytes() for name in names)


def run_cells(
    cells: Sequence[Cell], pool: Pool, page: str, run: Callable[[Spec, Path], Result] | None = None
) -> Iterator[tuple[Cell, Result]]:
    """As they end. One that could not run gets a result with only a reason. Each links to `page`, if there is one."""
    specs = [(cell, cell.spec.but(overview=page and f"../../{page}")) for cell in cells]
    for cell in cells:
        remove_ours(cell.folder, FINISHED)
    if pool.is_remote:
        ended = pool.as_they_end([(cell, run_parcel, (pack(spec),)) for cell, spec in specs])
    else:
        ended = pool.as_they_end((cell, run or execute_apart, (spec, cell.folder)) for cell, spec in specs)
    for cell, future in ended:
        try:
            result = replace_result(cell.folder, future.result()) if pool.is_remote else future.result()
        except (WorkbookError, OSError, BrokenExecutor) as error:
            result = Result(defect="", reason=str(error))
        if result.arms or result.lacks:  # otherwise it stopped in its set-up, and is worth another try
            write_ours(cell.folder, FINISHED, cell.fingerprint())
        yield cell, result
