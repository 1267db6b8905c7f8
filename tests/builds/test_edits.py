"""Editable copies. No vLLM is involved."""

import subprocess
import sys
from pathlib import Path

import pytest

from vllm_workbook.builds.build import Build
from vllm_workbook.builds.edits import Edits
from vllm_workbook.errors import InputError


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
