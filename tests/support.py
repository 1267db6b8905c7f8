"""What several test files need."""

import difflib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from vllm_workbook.builds.sources import find, obtain

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "vllm_workbook"]
# The start of a script that calls vLLM's own code, on any release, without the slow import of the whole package.
CALLS_VLLM = """\
import importlib.util, pathlib, sys, time, warnings
package = pathlib.Path(importlib.util.find_spec("vllm").origin).parent
warnings.simplefilter("ignore")
spec = importlib.util.spec_from_file_location("version", package / "version.py")
spec.loader.exec_module(version_module := importlib.util.module_from_spec(spec))
version_module._prev_minor_version()
"""


def workbook(*arguments, cwd, env=None, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=1800,
        **options,
    )


def slowly(*cases):
    """These cases of a test are left to `make test-full`."""
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.full) for case in cases]


def build_of(release):
    return obtain(find(release))


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def outcomes(result, role):
    return [arm["outcome"] for arm in result["arms"] if arm["role"] == role]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def edit(path, old, new):
    """A git-style diff that replaces the one occurrence of `old` in a build's file."""
    before = path.read_text()
    assert before.count(old) == 1
    name = "vllm/" + str(path).rpartition("/vllm/")[2]
    lines = before.splitlines(True), before.replace(old, new).splitlines(True)
    return "".join(difflib.unified_diff(*lines, f"a/{name}", f"b/{name}"))


def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert found, "This test needs Chromium on PATH."
    return found


def hear_ctrl_c():
    """For a child: tests that a shell started in the background ignore SIGINT, and it would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
