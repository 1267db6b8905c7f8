"""Add a vLLM release: its date, its lock and the tested range. Nothing is kept unless the smoke test passes."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from lock import lock_release

from vllm_workbook.builds.releases import Release, find_release, find_releases, known_releases
from vllm_workbook.errors import WorkbookError
from vllm_workbook.inside import compat
from vllm_workbook.system.locations import DATA

DATES, COMPAT = DATA / "releases.csv", Path(compat.__file__)


def add(releases: list[Release]) -> None:
    """The last is the new one. Those that came out before it get their dates too, so that the table has no gap."""
    new = releases[-1]
    with DATES.open("a") as table:
        table.writelines(f"{release},{release.published}\n" for release in releases if release not in known_releases())
    lock_release(new)
    last = compat.TESTED[-1][1]
    if not compat.at_least(last, str(new)):
        COMPAT.write_text(re.sub(rf'(TESTED = .*)"{re.escape(last)}"', rf'\1"{new}"', COMPAT.read_text()))


def passes_smoke_test(release: Release) -> bool:
    out = tempfile.mkdtemp(prefix="vllm-workbook-smoke-")
    script = Path(__file__).with_name("smoke.py")
    command = ["check", str(script), "--vllm", str(release), "--device", "cpu", "--trace", "--out", out]
    return subprocess.run([sys.executable, "-m", "vllm_workbook", *command]).returncode == 0


def restore(contents: dict[Path, bytes | None]) -> None:
    for path, content in contents.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(content)


def main(version: str) -> int:
    release = find_release(version)
    before = {
        path: path.read_bytes() if path.exists() else None for path in (DATES, COMPAT, DATA / f"locks/{release}.txt")
    }
    passed = False
    try:
        add([each for each in find_releases(f"{known_releases()[-1]}..{release}") if each <= release])
        passed = passes_smoke_test(release)
    finally:
        if not passed:
            restore(before)
    print(f"Added vLLM {release}." if passed else f"vLLM {release} fails the smoke test, so nothing was changed.")
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1]))
    except WorkbookError as error:
        sys.exit(f"Error: {error}")
