"""What the official wheels need of a machine."""

import platform
import sys

from ..inside.compat import NEEDS_GLIBC_2_31, at_least, release_of

_PYTHONS = ">=3.11.1,<3.14"


def why_no_wheels(version: object) -> str | None:
    """Why that release cannot be installed here, with the remedy."""
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        return f"its wheels are for Linux on x86_64 or aarch64, and this is {platform.system()} on {platform.machine()}"
    glibc = platform.libc_ver()[1]
    oldest = "2.31" if at_least(str(version), NEEDS_GLIBC_2_31) else "2.28"
    if release_of(glibc) < release_of(oldest):
        return (
            f"its dependencies' wheels need glibc {oldest}, and this machine has {glibc or 'none'}. "
            "Run in a newer container, or give --vllm an interpreter that has vLLM"
        )
    return None


def python_for_builds() -> str:
    """This interpreter if it will do, and otherwise a range for uv to find or fetch.

    Ubuntu 22.04's Python 3.11 is a release candidate, on which torch cannot be imported.
    """
    major, minor, _, level, _ = sys.version_info
    return sys.executable if (major, minor) < (3, 14) and level == "final" else _PYTHONS
