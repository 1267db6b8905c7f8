"""Executes a stranger's notebook. Its cells are their code, so papermill and the kernel are confined with the arms."""

import ast
import contextlib
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from ..builds.extras import extra_packages
from ..builds.sources import find, obtain
from ..builds.upstream_tree import check_tests
from ..catalogue.entries import defects
from ..confining.confinement import CONFINED, Confinement, own_import_path
from ..errors import InputError
from ..experiment.locating import TEST_PACKAGES
from ..results.folders import REPLACED
from ..results.result import Result
from ..results.stored import open_result
from ..runner.cold import start_supervised, stop_supervised
from ..system.locations import DATA, NOTEBOOKS, OWN_CACHE, cache_folder, cache_root
from ..system.ownership import write_ours
from .execute import execute, finish, read_notebook
from .narration import narrated

_ARMS_IN_TIME = 20  # the whole notebook's time limit
_LARGEST_FILE = 2**28
_START = "import sys; sys.path[:] = {!r}; from vllm_workbook.cli.strangers import main; main()"


def execute_confined(
    notebook: Any, parameters: dict[str, Any], folder: Path, blank: Result, bundle: Path, claimed: Result
) -> Result:
    blank.save(folder)
    seed = next((arm.hash_seed for arm in claimed.arms if arm.hash_seed.isdecimal()), "")
    confinement = Confinement({"PYTHONHASHSEED": seed})
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    _fetch_for(confinement, code, parameters, claimed)
    confinement.allow_interpreter(Path(sys.executable))
    confinement.allow(
        *own_import_path(), DATA, NOTEBOOKS / "appendix", bundle, *map(cache_folder, ("models", "sources"))
    )
    work, theirs = confinement.own / "work", confinement.own / "result"
    shutil.copytree(bundle, work)
    (scratch := confinement.shared / "scratch").mkdir()
    theirs.mkdir()
    (confinement.given / "notebook.ipynb").write_text(json.dumps(notebook))
    (confinement.given / "order.json").write_text(json.dumps([parameters, str(theirs), blank.model_dump(), str(work)]))
    variables = confinement.environ | confinement.rules()
    variables |= {"TMPDIR": str(confinement.own), OWN_CACHE: str(confinement.own / "cache")}
    variables |= {"VLLM_WORKBOOK_CACHE": str(cache_root())}
    variables |= {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES",) if name in os.environ}
    command = [sys.executable, "-I", "-c", _START.format(own_import_path()), str(confinement.given)]
    log, seconds = confinement.given / "log", _ARMS_IN_TIME * parameters.get("timeout", 600)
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
    return finish(folder, blank, stopped)


def _fetch_for(confinement: Confinement, code: str, parameters: dict[str, Any], claimed: Result) -> None:
    """All that it will need from outside."""
    source = find(parameters["vllm"])
    build = obtain(source).confined(confinement)
    confinement.allow(build.python.parents[1])
    entry = defects().get(claimed.defect)
    named = [entry.upstream_model or "", *entry.upstream_adapters] if entry else []
    confinement.allow_models_in([code, json.dumps(parameters), *named])
    for names in _packages_in(code):
        extra_packages(build, names)
    if claimed.upstream_tests:
        check_tests(source, [], [])
        extra_packages(build, list(TEST_PACKAGES))


def _packages_in(code: str) -> list[list[str]]:
    found = []
    for text in re.findall(r"\bpackages=(\[[^\]]*\])", code):
        with contextlib.suppress(SyntaxError, ValueError):
            found.append(list(map(str, ast.literal_eval(text))))
    return [names for names in found if names]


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


def main() -> None:
    """In the confined process."""
    given = Path(sys.argv[1])
    parameters, folder, blank, cwd = json.loads((given / "order.json").read_bytes())
    execute(read_notebook(given / "notebook.ipynb"), parameters, Path(folder), Result(**blank), Path(cwd))
