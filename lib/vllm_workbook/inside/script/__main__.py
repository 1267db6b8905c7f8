"""The script's first process, or the warm parent that it is forked from."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from ..engine.tracer import trace_if_asked
from ..events import emit
from ..observe import begin_run
from ..observe.files import SCRIPT_FOLDER
from ..order import order
from ..process.forking import serve_as_a_base
from ..process.imports import as_trail
from ..process.scenario import describe_build
from ..serving.reporters import start_server
from .launch import run_script, run_shell, run_tests
from .warm import fork_for_each_run


def _version() -> str:
    """What `vllm.__version__` is, read without an import that would come before the script's own set-up."""
    file = Path(order.package, "_version.py")
    found = file.exists() and re.search(r"""^__version__ = (?:version = )?['"](.*)['"]""", file.read_text(), re.M)
    return found[1] if found else order.version


def _enter(job: dict[str, Any]) -> None:
    if job["given"]:
        shutil.copytree(job["given"], job["copy"], symlinks=True, dirs_exist_ok=True)
    sys.argv = [job["script"], *job["arguments"]]
    sys.path[0] = str(Path(job["script"]).resolve().parent)
    os.chdir(job["cwd"])


def main(folder: Path) -> None:
    job: dict[str, Any] = json.loads((folder / "job.json").read_text())
    if "libraries" in job:
        folder = serve_as_a_base(folder, order.device, as_trail(job["libraries"]))
        job = json.loads((folder / "job.json").read_text())
    sys.path += job["import_paths"]
    _enter(job)
    if job["preamble"] is not None:
        job = fork_for_each_run(folder, job)
        _enter(job)
        trace_if_asked()  # the parent started without the variable
    script = Path(job["script"])
    emit(describe_build(_version(), order.device, Path(order.package), job["patched"]))
    os.environ[SCRIPT_FOLDER] = job["root"]
    os.environ.update(job["variables"])
    begin_run()
    if job["serve"]:
        start_server(job["serve"])
    if job["is_shell"]:
        run_shell(script, job["text"], job["arguments"])
    elif job["pytest_options"] is None:
        run_script(str(script), job["text"])
    else:
        sys.path[0] = job["cwd"]
        run_tests([*job["pytest_options"], f"{script}{job['selection']}", *job["arguments"]])


main(Path(sys.argv[1]))
