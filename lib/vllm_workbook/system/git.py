"""Calls git, and reports its errors."""

import os
import shutil
import subprocess
from pathlib import Path

from ..errors import SetupError


def require_git() -> None:
    if shutil.which("git") is None:
        raise SetupError(
            "Patches and checkouts need git, which is not on PATH. Install it, as with `apt-get install git`."
        )


def git(
    folder: Path, *arguments: str, stdin: str = "", statuses: tuple[int, ...] = (0,), in_repository: bool = False
) -> subprocess.CompletedProcess[bytes]:
    """An exit status that is not among `statuses` is an error. Only `in_repository` uses the user's settings."""
    require_git()
    # `git bisect run` and hooks export GIT_DIR and the like, which would point at another repository.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {"LC_ALL": "C"}
    if not in_repository:
        # Neither an enclosing repository nor the user's whitespace settings may change how a patch applies.
        environment |= {
            "GIT_CEILING_DIRECTORIES": str(folder.parent),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
    # A checkout that is mounted into a container has another owner. The user named it, and we run its code anyway.
    # Naming the repository skips that check in every git; `-c safe.directory` needs 2.38.
    named = ["--git-dir=.git", "--work-tree=."] if in_repository and (folder / ".git").exists() else []
    command = ["git", "--no-optional-locks", *named, "-c", "core.fsmonitor=false", *arguments]
    done = subprocess.run(command, input=stdin.encode(), cwd=folder, env=environment, capture_output=True)
    if done.returncode not in statuses:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise SetupError(f"`git {arguments[0]}` failed in {folder}: {said}")
    return done
