"""Executes a notebook with papermill, into a result folder."""

import json
from pathlib import Path
from typing import Any

import nbformat
from papermill.parameterize import parameterize_notebook

from ..catalogue.entries import VERDICT_ONLY
from ..confining.confinement import UNTRUSTED
from ..errors import InputError
from ..judging.rules import with_next_step
from ..notebook.templating import KERNEL
from ..report.stills import keep_stills
from ..results.folders import RESULT_FOLDER
from ..results.portable import portable
from ..results.result import Result
from ..runner.warm import COLD
from ..spec.spec import Spec
from ..system.ownership import write_ours
from .own_kernel import Kernel

INJECTED = "injected-parameters"


def read_notebook(path: Path) -> Any:
    """For this interpreter's kernel. `json` takes a byte-order mark and UTF-16, which `nbformat` does not."""
    content = json.loads(path.read_bytes())
    if not all(type(content.get(key)) is int for key in ("nbformat", "nbformat_minor")) or content["nbformat"] != 4:
        raise InputError(f"{path} does not say that it is in version 4 of the notebook format.")
    try:
        content["metadata"] |= {"kernelspec": KERNEL, "language_info": {"name": "python"}}
        nbformat.validate(content, relax_add_props=True)
    except (KeyError, TypeError):
        raise InputError(f"{path} is not a valid notebook: it has no metadata.") from None
    except nbformat.ValidationError as error:
        raise InputError(f"{path} is not a valid notebook: {error.message[:200]}.") from None
    return nbformat.reads(json.dumps(content), 4)  # type: ignore[no-untyped-call]


def with_parameters(notebook: Any, parameters: dict[str, Any]) -> Any:
    """These take the place of any that an earlier run gave it."""
    notebook.metadata["papermill"] = {}
    notebook.cells = [cell for cell in notebook.cells if INJECTED not in cell.metadata.setdefault("tags", [])]
    return parameterize_notebook(notebook, parameters, kernel_name="python3") if parameters else notebook


def kernel_variables(spec: Spec) -> dict[str, str]:
    """What reaches any notebook, whichever parameters it has."""
    flags = {COLD: spec.cold, VERDICT_ONLY: spec.verdict_only, UNTRUSTED: not (spec.trust or spec.is_bundled)}
    variables = {name: "1" for name, is_set in flags.items() if is_set} | (spec.variables if spec.trust else {})
    return variables | ({"PYTHONHASHSEED": spec.seeds[0]} if spec.defect and spec.seeds else {})


def run_notebook(notebook: Any, folder: Path, blank: Result, cwd: Path, kept: Kernel | None = None) -> None:
    """Leave result.json and notebook.ipynb in `folder`, however the notebook ends."""
    blank.save(folder)
    notebook.metadata["papermill"] = {}
    for cell in notebook.cells:  # the stored outputs must not pass for this run's
        cell.metadata.setdefault("tags", [])
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    variables = kernel_variables(blank.spec or Spec()) | {RESULT_FOLDER: str(folder)}
    kernel, stopped, is_bad_input = kept or Kernel(), None, False
    try:
        kernel.run(notebook, cwd, variables)
        if error := _error_in(notebook):
            is_bad_input = error.ename in ("InputError", "NotPython")
            ours = is_bad_input or error.ename == "SetupError"
            stopped = error.evalue if ours else f"The notebook stopped with {error.ename}: {error.evalue}"
    except (RuntimeError, OSError) as trouble:  # a dead kernel, or a full disk
        stopped = f"The notebook stopped with {type(trouble).__name__}: {trouble}"
    finally:
        write_ours(folder, "logs/kernel.log", kernel.said)
    finish(folder, blank, stopped)
    notebook.metadata.pop("papermill", None)  # its copy of the parameters
    notebook.metadata.pop("widgets", None)
    keep_stills(notebook)
    write_ours(folder, "notebook.ipynb", nbformat.writes(notebook) + "\n")  # type: ignore[no-untyped-call]
    if is_bad_input:
        raise InputError(stopped)


def _error_in(notebook: Any) -> Any:
    """The output of the cell that ended it. One that is tagged `raises-exception` does not."""
    failed = [cell for cell in notebook.cells if cell.metadata.papermill.get("exception")]
    if not failed:
        return None
    unshown = nbformat.NotebookNode(ename="an error", evalue="its cell shows no traceback")  # type: ignore[no-untyped-call]
    return next((output for output in failed[0].outputs if output.output_type == "error"), unshown)


def finish(folder: Path, blank: Result, stopped: str | None) -> None:
    """A run that `stopped` early is inconclusive, whatever its arms had shown."""
    result = Result.load(folder)
    result.command = blank.command
    if result.spec and blank.spec:
        result.spec.parameters.update(blank.spec.parameters)
        result.spec = portable(result)
    if stopped:
        result.verdict, result.cause = "inconclusive", "lacks-feature" if result.lacks else "stopped"
        result.reason, result.evidence = with_next_step(result.cause, " ".join(stopped.split())), []
    result.save(folder)
