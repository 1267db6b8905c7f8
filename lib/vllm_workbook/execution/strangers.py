"""Executes a stranger's notebook. Its cells are their code, so papermill and the kernel are confined with the arms."""

import json
import os
import re
import shutil
import site
import sys
from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..builds.extras import extra_packages
from ..builds.sources import find
from ..builds.upstream_tree import check_tests
from ..catalogue.entries import defects
from ..confining.confinement import CONFINED, Confinement, own_import_path
from ..errors import InputError
from ..experiment.locating import TEST_PACKAGES
from ..results.folders import REPLACED
from ..results.result import Result
from ..results.stored import open_result
from ..runner.cold import start_supervised, stop_supervised
from ..spec.spec import Spec
from ..system.locations import DATA, NOTEBOOKS, OWN_CACHE, cache_folder, cache_root
from ..system.ownership import write_ours
from .child import child_command
from .kernel import finish, read_notebook, run_notebook
from .narration import narrated

_ARMS_IN_TIME = 20  # the whole notebook's time limit
_LARGEST_FILE = 2**28


def run_confined(notebook: Any, folder: Path, blank: Result, bundle: Path, build: Build) -> None:
    spec, confinement = blank.spec or Spec(), Confinement()
    _fetch_for(notebook, spec, build.confined(confinement), confinement)
    confinement.allow_interpreter(Path(sys.executable))
    confinement.allow(
        *own_import_path(), DATA, NOTEBOOKS / "appendix", bundle, *map(cache_folder, ("models", "sources"))
    )
    work, theirs, scratch = confinement.own / "work", confinement.own / "result", confinement.shared / "scratch"
    shutil.copytree(bundle, work)
    scratch.mkdir()
    theirs.mkdir()
    (copy := confinement.given / "notebook.ipynb").write_text(json.dumps(notebook))
    command = child_command(confinement.given / "order", "execution.strangers:inside", copy, theirs, blank, work)
    variables = confinement.environ | confinement.rules()
    variables |= {"TMPDIR": str(confinement.own), OWN_CACHE: str(confinement.own / "cache")}
    variables |= {"VLLM_WORKBOOK_CACHE": str(cache_root()), "PYTHONUSERBASE": site.getuserbase()}
    variables |= {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES",) if name in os.environ}
    log, seconds = confinement.given / "log", _ARMS_IN_TIME * (spec.timeout or 600)
    supervisor = start_supervised(command, scratch, variables, log, seconds, confinement)
    assert supervisor.stdout is not None
    try:
        with narrated(theirs):
            report = json.loads(supervisor.stdout.readline() or "{}")
    finally:
        stop_supervised(supervisor)
    said = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
    stopped = f"it was still running after {seconds:g} s" if report.get("timed_out") else said or "it was killed"
    stopped = "" if report.get("status") == 0 else f"The notebook stopped: {stopped}"
    try:
        _bring_back(theirs, folder)
        result = open_result(folder)
    except InputError as error:
        result, stopped = blank.model_copy(), stopped or str(error)
    result.environment["Confinement"] = CONFINED
    if refused := confinement.new_refusals():
        result.caveats.append(f"The notebook is confined, and was refused {', '.join(refused[:10])}.")
    if result.cause == "stopped" and not stopped:
        result.reason += " It was confined; if you have read its code and trust it, give --trust."
    result.save(folder)
    confinement.close()
    finish(folder, blank, stopped)


def _fetch_for(notebook: Any, spec: Spec, build: Build, confinement: Confinement) -> None:
    """All that it will need from outside."""
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    confinement.allow(build.python.parents[1])
    entries = [entry for entry in defects().values() if entry.id in code]
    confinement.allow_models_in([code, *(f"{entry.upstream_model} {entry.upstream_adapters}" for entry in entries)])
    for listed in re.findall(r"\bpackages=\[([^\]]+)\]", code):
        extra_packages(build, re.findall(r"""["']([^"']+)["']""", listed))
    if ".upstream_tests(" in code:
        check_tests(find(str(spec.vllm)), [], [])
        extra_packages(build, list(TEST_PACKAGES))


def _bring_back(theirs: Path, folder: Path) -> None:
    """Plain files only. Its processes are gone, so nothing changes meanwhile."""
    if theirs.is_symlink():
        return
    for parent, _, names in os.walk(theirs):
        for path in (Path(parent, name) for name in names):
            name = path.relative_to(theirs)
            is_plain = path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST_FILE
            if is_plain and name.parts[0] in REPLACED:
                write_ours(folder, str(name), path.read_bytes())


def inside(notebook: Path, folder: Path, blank: Result, cwd: Path) -> None:
    """In the confined process."""
    run_notebook(read_notebook(notebook), folder, blank, cwd)
