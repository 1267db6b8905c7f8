"""New notebooks, and notebooks of one's own that cannot run."""

import nbformat
import pytest

from tests.support import workbook
from vllm_workbook.catalogue.parameters import declared


def test_new_writes_a_notebook_once(tmp_path):
    assert workbook("new", "ideas/odd one", "--vllm", "v0.30", cwd=tmp_path).returncode == 0
    path = tmp_path / "ideas/odd one.ipynb"
    nbformat.validate(nbformat.read(path, as_version=4))
    assert declared(path)["vllm"] == (str, "0.30.0")
    path.write_text("mine")
    done = workbook("new", "ideas/odd one.ipynb", cwd=tmp_path)
    assert (done.returncode, path.read_text()) == (2, "mine")
    assert "exists already" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["new", 'a"b'], "cannot name a defect"),
        (["new", "pool-minimum"], "catalogued"),
        (["run", "missing.ipynb"], "No such file"),
        (["run", "text.ipynb"], "not a Jupyter notebook"),
        (["run", "bare.ipynb"], "sets vllm"),
        (["run", "few.ipynb", "--no-fix"], "has no parameter fix"),
        (["run", "few.ipynb", "-p", "size", "big"], "size cannot be 'big'"),
        (["run", "pool-minimum", "--jobs", "0"], "at least 1"),
    ],
)
def test_bad_input(tmp_path, words, said):
    (tmp_path / "text.ipynb").write_text("print(1)")
    cell = nbformat.v4.new_code_cell('vllm = "0.30.0"\nsize = 3', metadata={"tags": ["parameters"]})
    for name, cells in {"bare": [], "few": [cell]}.items():
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / f"{name}.ipynb")
    done = workbook(*words, cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
