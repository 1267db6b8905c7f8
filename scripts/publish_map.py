"""Measure what the published map lacks, and keep the result in data/ and docs/map.md.

The arguments are the output folder, and any defects to measure afresh on every release, or "all".
"""

import csv
import itertools
import re
import subprocess
import sys
from pathlib import Path

from vllm_workbook.builds.releases import find_releases
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.catalogue.release_map import COLUMNS, FIXES, LACKS_FEATURE, MAP, measured_defects, measured_verdicts
from vllm_workbook.inside.compat import TESTED
from vllm_workbook.results.summary import load_summary

OLD, RECENT = ([str(release) for release in find_releases(f"{first}..{last}")] for first, last in TESTED)
WANTED = {name: OLD + RECENT if name == "priority-preemption" else RECENT for name in defects()}
NEWEST = RECENT[-1]
HEADINGS = {"reproduced": "Affected", "not-reproduced": "Healthy", LACKS_FEATURE: "Without the feature"}
PAGE = Path(__file__).parents[1] / "docs/map.md"
Verdicts = dict[tuple[str, str], str]


def map_table() -> str:
    verdicts, fixes = measured_verdicts(), measured_verdicts(FIXES)
    rows = [["Defect", *HEADINGS.values(), f"Our patch on {NEWEST}"], ["---"] * (len(HEADINGS) + 2)]
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in measured_defects():
        fix = fixes.get((name, NEWEST))
        words = "" if fix is None else "cures it" if fix == "fix-confirmed" else "**needs a rebase**"
        alike.setdefault((*(ranges(name, verdict, verdicts) for verdict in HEADINGS), words), []).append(f"`{name}`")
    rows += [[", ".join(names), *cells] for cells, names in alike.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def ranges(name: str, wanted: str, verdicts: Verdicts) -> str:
    """In the form that --releases takes. None spans the gap between the old releases and the recent ones."""
    found = []
    for releases in (OLD, RECENT):
        for verdict, group in itertools.groupby(releases, lambda release: verdicts.get((name, release))):
            first, *rest = group
            if verdict == wanted:
                found.append(f"{first}..{rest[-1]}" if rest else first)
    return ", ".join(found)


def workbook(*words: str) -> int:
    return subprocess.run([sys.executable, "-m", "vllm_workbook", *words, "--device", "cpu"]).returncode


def measure_defects(out: Path, afresh: set[str]) -> Verdicts:
    verdicts = {cell: verdict for cell, verdict in measured_verdicts().items() if cell[0] not in afresh}
    groups: dict[str, list[str]] = {}  # defects that lack the same releases share each install
    for name, releases in WANTED.items():
        if lacking := [release for release in releases if (name, release) not in verdicts]:
            groups.setdefault(",".join(lacking), []).append(name)
    for span, names in groups.items():
        if status := workbook("matrix", *names, "--releases", span, "--out", str(out)):
            sys.exit(status)
        verdicts |= measured_verdicts(out / "matrix.csv")
    return {(name, release): verdicts[name, release] for name, releases in WANTED.items() for release in releases}


def measure_fixes(out: Path, verdicts: Verdicts) -> Verdicts:
    """A patch that still applies may no longer work, so each one is run."""
    names = [name for name in defects() if verdicts[name, NEWEST] == "reproduced"]
    (out / "summary.json").unlink(missing_ok=True)
    workbook("run", *names, "--vllm", NEWEST, "--out", str(out))
    return {(entry.defect, NEWEST): entry.verdict for entry in load_summary(out)}


def save(file: Path, verdicts: Verdicts) -> None:
    with file.open("w", newline="") as table:
        csv.writer(table, lineterminator="\n").writerows([COLUMNS, *([*cell, each] for cell, each in verdicts.items())])


def main(out: str, *afresh: str) -> None:
    verdicts = measure_defects(Path(out, "defects"), set(defects() if "all" in afresh else afresh))
    save(MAP, verdicts)
    save(FIXES, measure_fixes(Path(out, "fixes"), verdicts))
    PAGE.write_text(re.sub(r"\| Defect \| Affected.*\n(\|.*\n)+", lambda _: map_table(), PAGE.read_text()))


if __name__ == "__main__":
    main(*sys.argv[1:])
