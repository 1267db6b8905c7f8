"""The measured map of the catalogued defects over releases, which `make matrix` writes."""

import csv
from pathlib import Path

from ..system.locations import DATA
from .entries import defects

COLUMNS = ("defect", "vllm", "verdict")
LACKS_FEATURE = "lacks-feature"
MAP = DATA / "matrix.csv"
FIXES = DATA / "fixes.csv"  # the verdict of our fix for each defect that the newest release has


def measured_verdicts(file: Path = MAP) -> dict[tuple[str, str], str]:
    """The verdicts, by defect and release."""
    with file.open() as table:
        return {(row["defect"], row["vllm"]): row["verdict"] for row in csv.DictReader(table)}


def measured_defects() -> list[str]:
    """In the catalogue's order. An entry that is newer than the map is not among them."""
    measured = {name for name, _ in measured_verdicts()}
    return [name for name in defects() if name in measured]
