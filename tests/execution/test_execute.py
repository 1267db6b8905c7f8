"""However a notebook ends, the result says so and the notebook is kept."""

import nbformat
import pytest

from vllm_workbook.execution.kernel import run_notebook
from vllm_workbook.results.result import Result


@pytest.mark.parametrize(
    ("code", "tags", "words"),
    [
        ("import sys; sys.exit(0)", [], "stopped with SystemExit"),
        ("import os; os._exit(1)", [], "stopped with DeadKernelError"),
        ("1 / 0", ["raises-exception"], None),
    ],
)
def test_an_end_before_the_last_cell_is_an_error(tmp_path, code, tags, words):
    cells = [nbformat.v4.new_code_cell(text) for text in ("print('first')", code, "print('last')")]
    cells[1].metadata.tags = tags
    notebook = nbformat.v4.new_notebook(cells=cells)
    run_notebook(notebook, tmp_path, Result(defect="own", verdict="reproduced"), tmp_path)
    result = Result.load(tmp_path)
    first, _, last = nbformat.read(tmp_path / "notebook.ipynb", 4).cells
    assert (first.outputs[0].text, bool(last.outputs)) == ("first\n", words is None)
    assert result.verdict == ("inconclusive" if words else "reproduced") and (words or "") in result.reason
