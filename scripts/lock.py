"""Lock the workbook's own dependencies, and those of the releases named as arguments."""

import sys
from datetime import timedelta

from vllm_workbook.builds.releases import Release, find_release
from vllm_workbook.builds.uv import uv
from vllm_workbook.system.locations import DATA

# No header or annotations: they would record this machine's paths and package index.
COMPILE = ["pip", "compile", "--quiet", "--universal", "--python-version=3.11", "--no-header", "--no-annotate"]


def lock_release(release: Release) -> None:
    cutoff = f"--exclude-newer={release.published + timedelta(days=8)}"
    locked = uv(*COMPILE, "--generate-hashes", cutoff, "-", stdin=f"vllm=={release} ; sys_platform == 'linux'")
    (DATA / f"locks/{release}.txt").write_text(locked)


def main(names: list[str]) -> None:
    (DATA / "locks/host.txt").write_text(uv(*COMPILE, "--extra=dev", DATA.parent / "pyproject.toml"))
    for name in names:
        lock_release(find_release(name))


if __name__ == "__main__":
    main(sys.argv[1:])
