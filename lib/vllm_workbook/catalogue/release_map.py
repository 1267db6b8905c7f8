"""The measured map of the catalogued defects over releases, which `make matrix` writes."""

import csv

from ..system.locations import DATA

COLUMNS = ("defect", "vllm", "verdict")
LACKS_FEATURE = "lacks-feature"
MAP = DATA / "matrix.csv"


def measured_verdicts() -> dict[tuple[str, str], str]:
    """The verdicts, by defect and release."""
    with MAP.open() as table:
        return {(row["defect"], row["vllm"]): row["verdict"] for row in csv.DictReader(table)}
