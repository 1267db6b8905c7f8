"""Edits, new notebooks, what a warm parent may run of a script, and how many jobs run. No vLLM is involved."""

import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from tests.support import workbook
from vllm_workbook.builds.build import Build
from vllm_workbook.builds.edits import Edits
from vllm_workbook.catalogue.parameters import declared
from vllm_workbook.cli.workers import gpu_shares, job_count
from vllm_workbook.errors import InputError
from vllm_workbook.runner.devices import Device, Gpu
from vllm_workbook.runner.preamble import preamble


@pytest.fixture
def edits(tmp_path):
    (tmp_path / "tree/vllm/core").mkdir(parents=True)
    (tmp_path / "tree/vllm/core/pool.py").write_text("size = 1\nname = 'é'\n", encoding="utf-8")
    return Edits(Build(Path(sys.executable), tmp_path / "tree/vllm", "0.30.0"), tmp_path / "edits")


def test_edits_become_a_patch_that_git_applies(edits, tmp_path):
    copy = edits.copy("core/pool.py")
    assert edits.patch() is None
    copy.write_bytes("size = 2\r\nname = 'é'".encode())
    (copy.parent / "new.py").write_text("x = 1\n")
    (copy.parent / ".ipynb_checkpoints").mkdir()
    (copy.parent / ".ipynb_checkpoints/pool-checkpoint.py").write_text("size = 1\n")
    assert edits.copy("vllm/*/pool.py").read_bytes().startswith(b"size = 2")
    tree = tmp_path / "tree"
    assert (tree / "vllm/core/pool.py").read_bytes().startswith(b"size = 1")
    subprocess.run(["git", "apply"], input=edits.patch().raw, cwd=tree, check=True)
    found = {path.name: path.read_text(encoding="utf-8") for path in tree.rglob("*.py")}
    assert found == {"pool.py": "size = 2\nname = 'é'", "new.py": "x = 1\n"}


@pytest.mark.parametrize("file", ["pool.py", "vllm/core/pol.py", "../tree/vllm/core/pool.py"])
def test_a_wrong_file_gets_a_hint(edits, file):
    with pytest.raises(InputError, match=r"Did you mean vllm/core/pool\.py"):
        edits.copy(file)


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


@pytest.mark.parametrize("words", [["list"], ["--help"], ["run", "--help"]])
def test_quick_commands_import_nothing_heavy(tmp_path, words):
    done = workbook(*words, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert not imported & {"pandas", "IPython", "jupyter_client", "jupyter_core", "nbformat", "papermill", "matplotlib"}


@pytest.mark.parametrize(
    ("script", "start"),
    [
        ('"""Doc."""\nimport os\nos.environ["A"] = "1"\nimport vllm\nx = 1\nimport torch', 3),
        ("import os\nos.environ['A'] = input()\nimport vllm", 1),
        ("import os\nimport beside\nimport vllm", 1),
        ("import sys\nimport vllm\nassert 'xgrammar' not in sys.modules", None),
        ("import (", None),
    ],
)
def test_a_parent_runs_only_leading_imports_and_constants(tmp_path, script, start):
    (tmp_path / "beside.py").touch()
    found = preamble(script, tmp_path)
    assert (found and len(found.splitlines())) == start


def test_jobs_on_gpus_get_their_own():
    def box(count):
        return Device("cuda", gpus=tuple(Gpu(n, "", "A40", 8.6, 1, 1, "580") for n in range(count)))

    assert [job_count(None, 6, box(1)), job_count(None, 6, box(3)), job_count(5, 3, box(1))] == [1, 1, 3]
    assert (gpu_shares(box(4), 2), gpu_shares(box(3), 2)) == (["0,2", "1,3"], [None, None])
