"""Small git repositories that hold a release's sources."""

import shutil
import subprocess

from tests.support import build_of

_BUILT = shutil.ignore_patterns("__pycache__", "*.so", "_version.py", "vllm_flash_attn", "vllm-rs", "*.json")


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    command += ["-c", "gc.auto=0", *map(str, arguments)]  # no work in the background
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def state(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def start_repository(folder, release=None):
    """With no commit, tag, version file or extension."""
    folder.mkdir(exist_ok=True)
    if release:
        shutil.copytree(build_of(release).package, folder / "vllm", ignore=_BUILT)
    git(folder, "init", "--quiet", "--initial-branch=main")
    return folder


def commit(folder, subject):
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")
