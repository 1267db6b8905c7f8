"""Executes a notebook with papermill, into a result folder."""

import contextlib
import json
import logging
import os
import uuid
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from papermill.engines import papermill_engines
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
from ..system.lifetime import dies_with_us
from ..system.ownership import make_room, mark_ours, write_ours

INJECTED = "injected-parameters"
_KERNEL_LOG = "logs/kernel.log"


class _OwnKernel(AsyncKernelManager):
    """This interpreter's kernel, whatever "python3" means to the user, and one that ends when we do."""

    folder: Path  # of the results
    variables: dict[str, str]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
        # Abstract sockets: two runs cannot collide on a port, and a killed one leaves no file.
        self.transport, self.ip = "ipc", f"@vllm-workbook-{uuid.uuid4().hex}"

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        environment = (
            os.environ | self.variables | {RESULT_FOLDER: str(self.folder), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        )
        with make_room(self.folder, _KERNEL_LOG).open("wb") as log:
            await super().start_kernel(**options | {"env": environment, "preexec_fn": dies_with_us(), "stderr": log})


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


def run_notebook(notebook: Any, folder: Path, blank: Result, cwd: Path) -> None:
    """Leave result.json and notebook.ipynb in `folder`, however the notebook ends."""
    blank.save(folder)
    notebook.metadata["papermill"] = {}
    for cell in notebook.cells:  # the stored outputs must not pass for this run's
        cell.metadata.setdefault("tags", [])
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    kernel = type("Kernel", (_OwnKernel,), {"folder": folder, "variables": kernel_variables(blank.spec or Spec())})
    stopped, is_bad_input = None, False
    try:
        with contextlib.chdir(cwd):
            # papermill's own front end passes over `sys.exit(0)`, and saves nothing if the kernel dies.
            papermill_engines.execute_notebook_with_engine(
                None, notebook, kernel_name="python3", kernel_manager_class=kernel, progress_bar=False
            )
        if error := _error_in(notebook):
            is_bad_input = error.ename in ("InputError", "NotPython")
            ours = is_bad_input or error.ename == "SetupError"
            stopped = error.evalue if ours else f"The notebook stopped with {error.ename}: {error.evalue}"
    except (RuntimeError, OSError) as trouble:  # a dead kernel, or a full disk
        stopped = f"The notebook stopped with {type(trouble).__name__}: {trouble}"
    finally:
        mark_ours(folder, _KERNEL_LOG)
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
