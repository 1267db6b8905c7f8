"""Execute notebooks in place, with nothing of this machine or moment in their metadata."""

import sys
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.catalogue.parameters import declared
from vllm_workbook.report.stills import keep_stills


def store(path: Path) -> None:
    if "vllm" in (parameters := declared(path)):
        obtain(find(parameters["vllm"][1]))  # an install's progress is not one of the outputs
    notebook: Any = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": path.parent}}).execute()
    keep_stills(notebook)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        store(Path(name))
