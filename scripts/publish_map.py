"""Measure the catalogue over its releases, and keep the result in data/ and docs/map.md.

The arguments are the output folder, and any further options of `matrix`.
"""

import re
import subprocess
import sys
from pathlib import Path

from vllm_workbook.catalogue.release_map import COLUMNS, LACKS_FEATURE, MAP, measured_defects, measured_verdicts
from vllm_workbook.inside.compat import TESTED, release_of

OLD, RECENT = (f"{first}..{last}" for first, last in TESTED)
RANGES = {RECENT: [], OLD: ["priority-preemption"]}  # no names: every defect
MARKS = {"reproduced": "●", "not-reproduced": "○", LACKS_FEATURE: "n/a", None: ""}
PAGE = Path(__file__).parents[1] / "docs/map.md"


def map_table() -> str:
    verdicts = measured_verdicts()
    releases = sorted({release for _, release in verdicts}, key=release_of)
    rows = [["Defect", *releases], ["---", *[":-:"] * len(releases)]]
    for name in measured_defects():
        rows.append([f"`{name}`", *(MARKS[verdicts.get((name, release))] for release in releases)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(out: str, *options: str) -> None:
    rows = [",".join(COLUMNS)]
    for releases, names in RANGES.items():
        command = ["matrix", *names, "--releases", releases, "--out", f"{out}/{releases}", *options]
        if status := subprocess.run([sys.executable, "-m", "vllm_workbook", *command]).returncode:
            sys.exit(status)
        rows += Path(out, releases, "matrix.csv").read_text().splitlines()[1:]
    MAP.write_text("\n".join(rows) + "\n")
    PAGE.write_text(re.sub(r"\| Defect \|.*\n(\|.*\n)+", lambda _: map_table(), PAGE.read_text()))


if __name__ == "__main__":
    main(*sys.argv[1:])
