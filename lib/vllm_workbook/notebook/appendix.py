"""A defect's appendix: a second notebook that carries on from the first, with rival fixes and sweeps."""

import os
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display_markdown

from ..catalogue.entries import Defect
from ..errors import InputError
from ..report import cards
from ..results.folders import RESULT_FOLDER

LEAD_IN = "lead-in"  # the tag of the cells that run the first notebook


def appendix_link(defect: Defect) -> cards.Card:
    path = _path_of(defect)
    if RESULT_FOLDER in os.environ:  # the page will travel without the notebooks
        return cards.note(f"`vllm-workbook run {defect.id} -p depth full` adds the appendix to this page.")
    return cards.link("Open the appendix, which has its own stored outputs:", f"{path.parent.name}/{path.name}")


def run_appendix(defect: Defect) -> None:
    """Run its cells among this notebook's variables, and show their text and outputs."""
    import nbformat  # which takes a second

    shell: Any = get_ipython()
    if shell is None:
        raise InputError("An appendix runs only in a notebook.")
    for cell in nbformat.read(_path_of(defect), as_version=4).cells:  # type: ignore[no-untyped-call]
        if LEAD_IN in cell.metadata.get("tags", []):
            continue
        text = f"```python\n{cell.source}\n```" if cell.cell_type == "code" else cell.source
        display_markdown(text, raw=True)  # type: ignore[no-untyped-call]
        if cell.cell_type == "code":
            shell.run_cell(cell.source).raise_error()


def _path_of(defect: Defect) -> Path:
    if defect.appendix is None:
        raise InputError(f"{defect.id} has no appendix.")
    return defect.appendix
