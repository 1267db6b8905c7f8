"""Calls uv, which brings the user's own index, proxy and certificate settings with it."""

import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from ..errors import SetupError
from ..system.lifetime import dies_with_us
from ..system.locations import cache_folder


def uv(
    *arguments: str | os.PathLike[str], stdin: str = "", show_progress: bool = False, downloads: Path | None = None
) -> str:
    environment = os.environ | {
        # Beside the builds, so that they share files through hard links.
        "UV_CACHE_DIR": str(downloads or cache_folder("uv")),
        "UV_HTTP_TIMEOUT": os.environ.get("UV_HTTP_TIMEOUT", "300"),
    }
    done = subprocess.run(
        [find_uv_bin(), *arguments],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=None if show_progress else subprocess.PIPE,
        text=True,
        env=environment,
        cwd=cache_folder(),  # away from the settings of whatever project the user is in
        preexec_fn=dies_with_us(),
    )
    if done.returncode:
        raise SetupError(f"uv failed:\n{(done.stderr or 'see its output above').strip()[-2000:]}")
    return done.stdout
