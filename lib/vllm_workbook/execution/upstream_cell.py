"""Adds the tests to a notebook that `run` or `check` executes, so that its own verdict counts them."""

import re
from typing import Any

from ..errors import InputError

_INTRODUCTION = """\
## Does the fix break anything else?

vLLM's own tests run on stock and on the fix. Both runs have any changes that the fix makes to the tests."""


def add_upstream_tests(notebook: Any, paths: list[str]) -> None:
    import nbformat.v4 as cells

    for position, cell in reversed(list(enumerate(notebook.cells))):
        if cell.cell_type == "code" and (asked := re.search(r"(\w+)\.verdict\(\)", cell.source)):
            before = notebook.cells[position - 1]
            if before.cell_type == "markdown" and before.source.startswith("## Verdict"):
                position -= 1
            notebook.cells[position:position] = [
                cells.new_markdown_cell(_INTRODUCTION),  # type: ignore[no-untyped-call]
                cells.new_code_cell(f"{asked[1]}.upstream_tests({paths!r})"),  # type: ignore[no-untyped-call]
            ]
            return
    raise InputError("--upstream-tests needs a notebook with a cell that calls case.verdict().")
