"""Add a vLLM release: its date, its lock, its fingerprint and the tested range. Nothing is kept unless it works."""

import re
import subprocess
import sys
from pathlib import Path

from fingerprints import keep_fingerprint
from lock import lock_release

from vllm_workbook.builds.install import install, package_in
from vllm_workbook.builds.likeness import FINGERPRINTS
from vllm_workbook.builds.releases import Release, find_release, find_releases, known_releases
from vllm_workbook.campaigns.temporary_builds import TemporaryBuilds
from vllm_workbook.errors import WorkbookError
from vllm_workbook.inside import compat
from vllm_workbook.system.locations import DATA

DATES, COMPAT = DATA / "releases.csv", Path(compat.__file__)


def add(new: Release) -> None:
    """Those that came out since the table's last get their dates and fingerprints too, so that it has no gap."""
    missing = [each for each in find_releases(f"{known_releases()[-1]}..{new}") if each not in known_releases()]
    with DATES.open("a") as table:
        table.writelines(f"{release},{release.published}\n" for release in missing)
    if not (DATA / f"locks/{new}.txt").exists():  # a new lock would mean another install for every user
        lock_release(new)
    keep_fingerprint(str(new), package_in(install(new)).parent)
    builds = TemporaryBuilds(DATES, gigabytes=25)
    for release in (each for each in missing if each != new):
        with builds.build(release):
            keep_fingerprint(str(release), package_in(install(release)).parent)
    builds.settle()
    last = compat.TESTED[-1][1]
    if not compat.at_least(last, str(new)):
        COMPAT.write_text(re.sub(rf'(TESTED = .*)"{re.escape(last)}"', rf'\1"{new}"', COMPAT.read_text()))


def works(release: Release) -> bool:
    """In a new process, which reads the files as they now are."""
    return subprocess.run([sys.executable, "-m", "vllm_workbook", "doctor", "--vllm", str(release)]).returncode == 0


def restore(contents: dict[Path, bytes | None]) -> None:
    for path, content in contents.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(content)


def main(version: str) -> int:
    release = find_release(version)
    files = (DATES, FINGERPRINTS, COMPAT, DATA / f"locks/{release}.txt")
    before = {path: path.read_bytes() if path.exists() else None for path in files}
    passed = False
    try:
        add(release)
        passed = works(release)
    finally:
        if not passed:
            restore(before)
    if passed:
        print(f"Added vLLM {release}. `make matrix` now measures the catalogue on it.")
    else:
        print(f"A part does not work on vLLM {release}, so nothing was changed. See docs/development.md.")
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1]))
    except WorkbookError as error:
        sys.exit(f"Error: {error}")
