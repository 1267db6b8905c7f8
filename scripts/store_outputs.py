"""Execute notebooks in place, with nothing of this machine or moment in their metadata."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.catalogue.parameters import declared
from vllm_workbook.pool.local import job_count
from vllm_workbook.report.stills import keep_stills
from vllm_workbook.runner.devices import survey


def store(path: Path) -> None:
    first = path.parents[1] / path.name if path.parent.name == "appendix" else path
    if "vllm" in (parameters := declared(first)):
        obtain(find(parameters["vllm"][1]))  # an install's progress is not one of the outputs
    notebook: Any = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": path.parent}}).execute()
    keep_stills(notebook)
    notebook.metadata.pop("widgets", None)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    paths = [Path(name).absolute() for name in sys.argv[1:]]
    with ProcessPoolExecutor(job_count(None, len(paths), survey("auto"))) as executor:
        list(executor.map(store, paths))
