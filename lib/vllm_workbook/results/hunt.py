"""hunt.json: what a hunt found. Users store it, so only add fields, each with a default."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ..errors import InputError
from ..inside.words import counted
from ..system.ownership import write_ours

FILE, PAGE = "hunt.json", "hunt.html"
NOT_REPLAYED = "The hunt stopped before it replayed this. Run its command in its folder."


class Finding(BaseModel):
    target: str = "scheduler"
    kind: str
    confirmed: bool = False
    known: str | None = None  # the catalogued defect whose fix cures it
    on_stock: bool = True
    folder: str  # beside this file
    sentence: str
    detail: str  # what the real engine did, or why it is not confirmed
    device: str = ""  # of the real engine
    is_judged: bool = True  # false if the real engine could not tell
    row: str = ""  # of its target's table: the one that was replayed
    command: str = ""  # that replays it, in its folder
    files: list[str] = []  # that its repro.py comes with


class Cell(BaseModel):
    passed: int = 0  # cases that had this feature
    failed: int = 0  # shrunk cases that need it
    findings: list[str] = []  # their folders. With a patch, stock's faults have none


class Hunt(BaseModel):
    format: Literal[1] = 1
    vllm: str
    patches: list[str] = []
    command: str
    seed: int
    targets: list[str] = ["scheduler"]
    finished: bool = False
    seconds: float = 0  # of search, on each core
    cpu_seconds: float = 0  # of search, on all cores together
    workloads: int = 0  # cases, of any target
    steps: int = 0
    findings: list[Finding] = []
    tried: dict[str, int] = {}  # how many workloads had each feature
    stocks_faults: int = 0  # with a patch, how many cases fail without it too
    tables: dict[str, dict[str, dict[str, Cell]]] = {}  # by target, row and column
    caveats: list[str] = []
    not_searched: list[str] = []
    has_failed: bool = False  # whether the workbook failed at a part of the search

    @property
    def status(self) -> int:
        if self.blamed:
            return 1
        is_open = any(not each.is_judged and not (self.patches and each.on_stock) for each in self.findings)
        return 125 if self.has_failed or is_open else 0

    @property
    def blamed(self) -> list[Finding]:
        """The confirmed findings. With patches, only those that stock lacks."""
        return [each for each in self.findings if each.confirmed and not (self.patches and each.on_stock)]

    @property
    def headline(self) -> str:
        count = len(self.blamed)
        findings = "No finding is" if count == 0 else "1 finding is" if count == 1 else f"{count} findings are"
        headline = f"{findings} confirmed and new with the patch" if self.patches else f"{findings} confirmed"
        waiting = sum(each.detail == NOT_REPLAYED and not (self.patches and each.on_stock) for each in self.findings)
        if not self.finished:
            left = f", with {counted(waiting, 'finding')} {'that stock lacks ' if self.patches else ''}not yet replayed"
            return f"The hunt did not end{left if waiting else ''}. So far, {headline[0].lower()}{headline[1:]}"
        return f"{headline}, but a part of the hunt could not run" if self.status == 125 else headline

    def cell(self, target: str, row: str, column: str) -> Cell:
        return self.tables.setdefault(target, {}).setdefault(row, {}).setdefault(column, Cell())

    def rows_of(self, finding: Finding) -> list[str]:
        """The other rows of its target's table that have it."""
        rows = self.tables.get(finding.target, {})
        marked = [row for row, cells in rows.items() if any(finding.folder in each.findings for each in cells.values())]
        return sorted(set(marked) - {finding.row})

    def save(self, out: Path) -> None:
        write_ours(out, FILE, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def load(cls, out: Path) -> "Hunt":
        try:
            return cls.model_validate_json((out / FILE).read_bytes())
        except ValueError:
            raise InputError(f"{out / FILE} is not from a hunt, or is damaged. Choose another --out.") from None
