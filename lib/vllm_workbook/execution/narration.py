"""Tells the user how a run goes."""

import contextlib
from pathlib import Path

from ..results.result import Result
from ..system.progress import every, progress


def narrated(folder: Path, prefix: str = "") -> contextlib.AbstractContextManager[None]:
    """Print the device and each arm as the notebook records them."""
    said = set[str]()

    def narrate() -> None:
        with contextlib.suppress(OSError, ValueError):
            result = Result.load(folder)
            lines = {"device": f"  on {result.environment['Device']}"} if result.environment else {}
            for arm in sorted(result.arms + result.extras + result.rechecks, key=lambda arm: arm.log):
                if arm.purpose == "round":
                    continue
                role = "extra" if arm in result.extras else result.role_of(arm)
                detail = "" if arm.outcome == "healthy" else f": {arm.detail}"
                lines[arm.log] = f"  {role:<7} {arm.title} ({arm.seconds:.0f} s) -> {arm.outcome}{detail}"
            lines |= {found.logs[0]: f"  {found.summary}" for found in result.upstream_tests}
            for key in [key for key in lines if key not in said]:
                said.add(key)
                progress.print(prefix + lines[key])

    return every(0.5, narrate)
