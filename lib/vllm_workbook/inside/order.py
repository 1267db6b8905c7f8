"""What the host tells an arm's processes about the build that they should run."""

import json
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

FILE = "observe.json"  # in the folder that comes first on the import path
MAIN_PROCESS = "WORKBOOK_MAIN_PROCESS"
BEGINNINGS = "WORKBOOK_BEGINNINGS"  # when the experiment's first run began, and when this one did
ADDED_PACKAGES = "WORKBOOK_ADDED_PACKAGES"  # the folder of those from --with
IN_A_RUN = "WORKBOOK_IN_A_RUN"
FOLLOWED = "WORKBOOK_FOLLOWED"  # the script whose path is recorded, with that of the files beside it
SYMPTOM = "WORKBOOK_SYMPTOM"
USED_FILES = "WORKBOOK_USED_FILES"  # under --watch, where each run lists the files that it opens


@dataclass
class Order:
    site: str = ""
    package: str = ""
    version: str = ""
    device: str = ""
    is_script: bool = False  # and so was written for a GPU, unlike a scenario
    statements: dict[str, list[list[int]]] = field(default_factory=dict)  # to watch: each file's lines and columns
    whole_files: list[str] = field(default_factory=list)  # to watch only for being loaded
    untracked: list[str] = field(default_factory=list)  # files of a checkout, which are shared only if they are read
    bytecode: str = ""  # the folder for that of changed files
    is_confined: bool = False
    caches: list[str] = field(default_factory=list)  # folders that arms may share
    misfits: dict[str, str] = field(default_factory=dict)  # the seams that are not as we know them, and how

    def save(self) -> None:
        Path(self.site, FILE).write_text(json.dumps(asdict(self)))

    def load(self, site: Path) -> None:
        vars(self).update(json.loads((site / FILE).read_text()))


# One object, changed in place: a process forked from a base takes up another build's order.
order = Order()


def is_installed(file: str) -> bool:
    return "-packages/" in file or file.startswith((f"{order.package}/", f"{sys.base_prefix}/lib"))
